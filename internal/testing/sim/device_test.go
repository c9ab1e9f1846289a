package sim

import (
	"net/netip"
	"os"
	"sync"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/testing/segments"
	"tunneld/internal/wire/offload"
)

// A device is an interface whose apps are the simulation's. It moves finished packets.
type device struct {
	m        *machine
	offloads bool
	outbound chan offload.Frame
	events   chan tun.Event
	closed   chan struct{}
	close    sync.Once
}

// openDevice gives every other machine offloads.
func (m *machine) openDevice([]netip.Prefix, int) (tun.Device, error) {
	d := &device{m: m, offloads: m.index%2 == 0, outbound: make(chan offload.Frame, 256), events: make(chan tun.Event), closed: make(chan struct{})}
	m.device.Store(d)
	if d.offloads {
		return kernel{d}, nil
	}
	return d, nil
}

// send drops what the interface has no room for, as a kernel does.
func (d *device) send(f offload.Frame) {
	select {
	case d.outbound <- f:
	default:
	}
}

func (d *device) sendRun(r segments.Run) {
	if d.offloads {
		d.send(r.Frame())
		return
	}
	for _, packet := range r.Packets() {
		d.send(offload.Frame{Packet: packet})
	}
}

func (d *device) Read(bufs [][]byte, sizes []int, offset int) (int, error) {
	f, err := queue{d}.Read(true)
	if err != nil {
		return 0, err
	}
	sizes[0] = copy(bufs[0][offset:], f.Packet)
	return 1, nil
}

func (d *device) Write(bufs [][]byte, offset int) (int, error) {
	for _, b := range bufs {
		d.m.receive(b[offset:])
	}
	return len(bufs), nil
}

func (d *device) Close() error {
	d.close.Do(func() {
		close(d.closed)
		close(d.events)
	})
	return nil
}

func (d *device) Events() <-chan tun.Event { return d.events }
func (*device) File() *os.File             { return nil }
func (*device) MTU() (int, error)          { return mtu, nil }
func (*device) Name() (string, error)      { return "sim", nil }
func (*device) BatchSize() int             { return 1 }

// A kernel is a device that moves runs, on one queue.
type (
	kernel struct{ *device }
	queue  struct{ d *device }
)

func (k kernel) Queues() ([]offload.Queue, error) { return []offload.Queue{queue{k.device}}, nil }
func (kernel) Runs() offload.Runs                 { return offload.Runs{TCP: true, UDP: true} }

func (q queue) Read(wait bool) (f offload.Frame, err error) {
	if !wait && len(q.d.outbound) == 0 {
		return f, nil
	}
	select {
	case f = <-q.d.outbound:
		return f, nil
	case <-q.d.closed:
		return f, os.ErrClosed
	}
}

func (q queue) Write(f offload.Frame) error {
	for packet := range f.Cut(true) {
		q.d.m.receive(packet)
	}
	return nil
}
