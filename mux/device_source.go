package mux

import (
	"errors"
	"os"
	"time"

	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/base/task"
)

// A source reads a device in a way that can be interrupted. WireGuard takes
// packets only from Read, so that is how held packets get their turn.
type source interface {
	// read is the device's Read, but returns no packets if interrupted.
	read(bufs [][]byte, sizes []int, offset int) (int, error)
	// interrupt ends the read in progress, or else the next.
	interrupt()
}

func newSource(dev tun.Device, closed <-chan struct{}) source {
	if f := dev.File(); f != nil && f.SetReadDeadline(time.Time{}) == nil {
		return fileSource{dev, f}
	}
	s := &pumpSource{
		closed:      closed,
		interrupted: task.NewSignal(),
		filled:      make(chan pumped),
		emptied:     make(chan struct{}, 1),
	}
	go s.pump(dev)
	return s
}

// A fileSource reads a kernel interface directly, at no cost.
type fileSource struct {
	dev  tun.Device
	file *os.File
}

func (s fileSource) read(bufs [][]byte, sizes []int, offset int) (int, error) {
	n, err := s.dev.Read(bufs, sizes, offset)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.file.SetReadDeadline(time.Time{}) // fails only once closed, which Read reports
		return 0, nil
	}
	return n, err
}

func (s fileSource) interrupt() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

// A pumpSource reads any other device, at the cost of a goroutine and a copy.
type pumpSource struct {
	closed      <-chan struct{}
	interrupted task.Signal
	filled      chan pumped
	emptied     chan struct{}
}

// pumped is the outcome of one Read, lent until emptied is signalled.
type pumped struct {
	bufs  [][]byte
	sizes []int
	err   error
}

const pumpOffset = device.MessageTransportHeaderSize

// pump reads on after the Tunnel has closed, until the device says so too:
// some devices cannot close while they have a packet to hand over.
func (s *pumpSource) pump(dev tun.Device) {
	bufs, sizes := make([][]byte, dev.BatchSize()), make([]int, dev.BatchSize())
	for i := range bufs {
		bufs[i] = make([]byte, device.MaxMessageSize)
	}
	for {
		n, err := dev.Read(bufs, sizes, pumpOffset)
		select {
		case s.filled <- pumped{bufs, sizes[:n], err}:
			<-s.emptied
		case <-s.closed:
			if err != nil {
				return
			}
		}
	}
}

func (s *pumpSource) read(bufs [][]byte, sizes []int, offset int) (int, error) {
	select {
	case p := <-s.filled:
		for i, size := range p.sizes {
			sizes[i] = copy(bufs[i][offset:], p.bufs[i][pumpOffset:][:size])
		}
		s.emptied <- struct{}{}
		return len(p.sizes), p.err
	case <-s.interrupted:
		return 0, nil
	case <-s.closed:
		return 0, os.ErrClosed
	}
}

func (s *pumpSource) interrupt() { s.interrupted.Notify() }
