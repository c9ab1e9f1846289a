package tun

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

// queueCount leaves a core for each direction of each queue.
func queueCount() int { return min(max(runtime.GOMAXPROCS(0)/2, 1), seal.Lanes) }

// A kernelDevice is read either as a [wgtun.Device], or by its Queues.
type kernelDevice struct {
	wgtun.Device
	runs offload.Runs
	// spares are further descriptors. They get no packets until Queues is called.
	spares []*os.File
}

func (d *kernelDevice) Runs() offload.Runs { return d.runs }

// Queues has the spares take over the reading, if there are any. Writes then go by the
// first descriptor, which is detached: the kernel would move a flow to the queue on
// which its replies are written, and so reorder it.
func (d *kernelDevice) Queues() (queues []offload.Queue) {
	first := d.File()
	for _, spare := range d.spares {
		if setQueue(spare, unix.IFF_ATTACH_QUEUE) == nil {
			queues = append(queues, newQueue(spare, first, d.runs.TCP))
		}
	}
	if len(queues) == 0 || setQueue(first, unix.IFF_DETACH_QUEUE) != nil {
		queues = append(queues, newQueue(first, first, d.runs.TCP))
	}
	return queues
}

func (d *kernelDevice) Close() error {
	closeAll(d.spares)
	return d.Device.Close()
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func control(f *os.File, call func(fd int) error) (failure error) {
	raw, err := f.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = call(int(fd)) })
	}
	return errors.Join(err, failure)
}

func setQueue(f *os.File, state uint16) error {
	var request unix.Ifreq
	request.SetUint16(state)
	return control(f, func(fd int) error { return unix.IoctlIfreq(fd, unix.TUNSETQUEUE, &request) })
}

// takesUDPRuns reports whether the kernel is one of 6.2 or later, and then asks it for such runs.
func takesUDPRuns(f *os.File) bool {
	return control(f, func(fd int) error {
		return unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcpOffloads|unix.TUN_F_USO4|unix.TUN_F_USO6)
	}) == nil
}

// openSpares opens n more descriptors of the interface that fd was given by request.
// Any user may do that until the interface has an owner, so it counts them afterwards.
func openSpares(fd int, request *unix.Ifreq, n int) (spares []*os.File, err error) {
	defer func() {
		if err != nil {
			closeAll(spares)
		}
	}()
	if err := unix.IoctlSetInt(fd, unix.TUNSETOWNER, os.Geteuid()); err != nil {
		return nil, err
	}
	request.SetUint16(request.Uint16() &^ unix.IFF_TUN_EXCL)
	for range n {
		spare, err := openClone()
		if err != nil {
			return spares, err
		}
		// The poller must not see the descriptor before it has an interface.
		err = errors.Join(unix.IoctlIfreq(spare, unix.TUNSETIFF, request), unix.SetNonblock(spare, true))
		spares = append(spares, os.NewFile(uintptr(spare), clonePath))
		if err = errors.Join(err, setQueue(spares[len(spares)-1], unix.IFF_DETACH_QUEUE)); err != nil {
			return spares, err
		}
	}
	link, err := netlink.LinkByName(request.Name())
	if tun, ok := link.(*netlink.Tuntap); err == nil && (!ok || tun.Queues != 1 || tun.DisabledQueues != n) {
		err = fmt.Errorf("another program has opened %s", request.Name())
	}
	return spares, err
}
