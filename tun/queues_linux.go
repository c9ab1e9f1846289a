package tun

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/wire/offload"
)

// descriptors keep an interface alive.
type descriptors struct {
	first int
	// readers are further queues, which get no packets yet. On a kernel that has
	// none, the one reader is a copy of first.
	readers []int
	shared  bool
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// addQueues opens n more queues of the interface that request gave d.first. Any
// user may do that until the interface has an owner, so it counts them afterwards.
func (d *descriptors) addQueues(request *unix.Ifreq, n int) error {
	if err := unix.IoctlSetInt(d.first, unix.TUNSETOWNER, os.Geteuid()); err != nil {
		return err
	}
	request.SetUint16(request.Uint16() &^ unix.IFF_TUN_EXCL)
	for range n {
		fd, err := openClone()
		if err != nil {
			return err
		}
		d.readers = append(d.readers, fd)
		if err := errors.Join(unix.IoctlIfreq(fd, unix.TUNSETIFF, request), setQueue(fd, unix.IFF_DETACH_QUEUE)); err != nil {
			return err
		}
	}
	link, err := netlink.LinkByName(request.Name())
	if tun, ok := link.(*netlink.Tuntap); err == nil && (!ok || tun.Queues != 1 || tun.DisabledQueues != n) {
		err = fmt.Errorf("another program has opened %s", request.Name())
	}
	return err
}

func (d *descriptors) shareFirst() error {
	fd, err := unix.FcntlInt(uintptr(d.first), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		d.readers, d.shared = []int{fd}, true
	}
	return err
}

func setQueue(fd int, state uint16) error {
	var request unix.Ifreq
	request.SetUint16(state)
	return unix.IoctlIfreq(fd, unix.TUNSETQUEUE, &request)
}

// A kernelDevice is read either packet by packet, or by its Queues.
type kernelDevice struct {
	*packetDevice
	descriptors
	queues []*queue
}

// newKernelDevice takes over fds, even if it fails.
func newKernelDevice(fds descriptors, offloads bool) (*kernelDevice, error) {
	runs := offload.Runs{TCP: offloads}
	runs.UDP = offloads && unix.IoctlSetInt(fds.first, unix.TUNSETOFFLOAD, tcpOffloads|unix.TUN_F_USO4|unix.TUN_F_USO6) == nil // since Linux 6.2
	d := &kernelDevice{packetDevice: newPacketDevice(os.NewFile(uintptr(fds.first), clonePath), runs), descriptors: fds}
	for i, fd := range fds.readers {
		q, err := newQueue(fd, d.file, offloads)
		if err != nil {
			closeAll(fds.readers[i+1:])
			return nil, errors.Join(err, d.Close())
		}
		d.queues = append(d.queues, q)
	}
	return d, nil
}

func (d *kernelDevice) Runs() offload.Runs { return d.runs }

// Queues has the readers take over from the first descriptor, which goes on writing. If
// a queue that gets packets did, the kernel would move each flow there, and so reorder it.
func (d *kernelDevice) Queues() (queues []offload.Queue, err error) {
	if _, err := d.Name(); err != nil { // it has been closed, or deleted
		return nil, err
	}
	for _, q := range d.queues {
		queues = append(queues, q)
	}
	if d.shared {
		return queues, nil
	}
	for _, fd := range d.readers {
		err = errors.Join(err, setQueue(fd, unix.IFF_ATTACH_QUEUE))
	}
	return queues, errors.Join(err, setQueue(d.first, unix.IFF_DETACH_QUEUE))
}

func (d *kernelDevice) Close() error {
	for _, q := range d.queues {
		q.source.Close()
	}
	return d.file.Close()
}
