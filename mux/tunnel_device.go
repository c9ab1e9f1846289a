package mux

import (
	"errors"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

// framesOf returns a device's queues, and whether their writes may block.
func framesOf(device tun.Device) (frames offload.Device, blocks bool) {
	if outer, ok := device.(interface{ Unwrap(tun.Device) tun.Device }); ok {
		device = outer.Unwrap(device)
	}
	if frames, ok := device.(offload.Device); ok {
		return frames, false
	}
	return &plainDevice{device: device, batchReader: newBatchReader(device.Read, device.BatchSize())}, true
}

// A plainDevice is the one queue of a device that moves only finished packets.
type plainDevice struct {
	*batchReader
	device  tun.Device
	written [1][]byte
}

func (d *plainDevice) Queues() ([]offload.Queue, error) { return []offload.Queue{d}, nil }
func (d *plainDevice) Runs() offload.Runs               { return offload.Runs{} }

func (d *plainDevice) Write(f offload.Frame) error {
	for packet := range f.Cut(true) {
		var room [deviceOffset]byte
		d.written[0] = append(append(d.written[0][:0], room[:]...), packet...)
		if _, err := d.device.Write(d.written[:], deviceOffset); err != nil {
			return err
		}
	}
	return nil
}

// A batchReader hands out, one by one, the packets of a read like a [tun.Device]'s.
type batchReader struct {
	read    func(bufs [][]byte, sizes []int, offset int) (int, error)
	bufs    [][]byte
	sizes   []int
	next, n int
}

func newBatchReader(read func([][]byte, []int, int) (int, error), batch int) *batchReader {
	r := &batchReader{read: read, bufs: make([][]byte, batch), sizes: make([]int, batch)}
	for i := range r.bufs {
		r.bufs[i] = make([]byte, deviceOffset+seal.MaxPacket+1) // so that a larger one shows
	}
	return r
}

func (r *batchReader) Read(wait bool) (f offload.Frame, err error) {
	if r.next == r.n && wait {
		r.next = 0
		if r.n, err = r.read(r.bufs, r.sizes, deviceOffset); errors.Is(err, tun.ErrTooManySegments) {
			err = nil
		}
	}
	if r.next < r.n {
		f.Packet = r.bufs[r.next][deviceOffset:][:r.sizes[r.next]]
		r.next++
	}
	return f, err
}
