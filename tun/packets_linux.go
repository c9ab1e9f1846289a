package tun

import (
	"errors"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/wire/offload"
)

// batchSize is the most segments that a kernel puts in a run of UDP, and more than in one of TCP at any usual MTU.
const batchSize = 128

// A packetDevice is the first descriptor as a [wgtun.Device], which moves finished packets.
type packetDevice struct {
	file *os.File
	runs offload.Runs

	reading sync.Mutex
	buffer  []byte

	writing sync.Mutex
	joiner  offload.Joiner
	failure error // of the Write in progress
}

func newPacketDevice(file *os.File, runs offload.Runs) *packetDevice {
	d, w := &packetDevice{file: file, runs: runs}, newWriter(file, runs.TCP)
	d.joiner = offload.Joiner{Runs: runs, Emit: func(f offload.Frame) { d.failure = errors.Join(d.failure, w.Write(f)) }}
	return d
}

func (d *packetDevice) Read(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	d.reading.Lock()
	defer d.reading.Unlock()
	if d.buffer == nil {
		d.buffer = make([]byte, readSize)
	}
	size, err := d.file.Read(d.buffer)
	if errors.Is(err, unix.EBADFD) {
		return 0, os.ErrClosed
	} else if err != nil {
		return 0, err
	}
	f, err := parseFrame(d.buffer[:size], d.runs.TCP)
	if err != nil {
		return 0, err
	}
	for packet := range f.Cut(true) {
		if n == len(bufs) {
			return n, wgtun.ErrTooManySegments
		}
		sizes[n] = copy(bufs[n][offset:], packet)
		n++
	}
	return n, nil
}

var errNoPacket = errors.New("what was written is no IP packet")

func (d *packetDevice) Write(bufs [][]byte, offset int) (total int, _ error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	d.failure = nil
	for _, buf := range bufs {
		if packet := offload.Trim(buf[offset:]); packet != nil && d.joiner.Add(len(append(d.joiner.Space(len(packet)), packet...)), false) {
			total += len(packet)
		} else {
			d.failure = errNoPacket
		}
	}
	d.joiner.Flush()
	return total, d.failure
}

func (d *packetDevice) BatchSize() int {
	if d.runs.TCP {
		return batchSize
	}
	return 1
}

func (d *packetDevice) Name() (name string, failure error) {
	raw, _ := d.file.SyscallConn() // fails only for a nil file
	var request unix.Ifreq
	err := raw.Control(func(fd uintptr) { failure = unix.IoctlIfreq(int(fd), unix.TUNGETIFF, &request) })
	return request.Name(), errors.Join(err, failure)
}

func (d *packetDevice) MTU() (int, error) {
	name, err := d.Name()
	if err != nil {
		return 0, err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return 0, err
	}
	return link.Attrs().MTU, nil
}

func (d *packetDevice) File() *os.File           { return d.file }
func (*packetDevice) Events() <-chan wgtun.Event { return noEvents }

var noEvents = func() chan wgtun.Event {
	events := make(chan wgtun.Event)
	close(events)
	return events
}()
