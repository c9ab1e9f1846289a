package mux

import (
	"encoding/binary"
	"sync/atomic"
	"time"
)

const (
	// windowPackets keeps the workers busy with about four full batches.
	windowPackets = 192
	// windowPatience is how long a full window may stand still before its
	// packets count as dropped.
	windowPatience = 20 * time.Millisecond
	ticketSize     = 8
)

// A window limits the packets inside WireGuard in one direction. Each takes
// 64 KiB there, and WireGuard's own queues would hold gigabytes.
//
// WireGuard drops packets without a word, so counting them in and out would
// drift. It also works in place, so a batch can carry a ticket at the far end
// of its last buffer: the number of packets that have entered. A ticket that
// comes out accounts for every packet before it.
//
// One goroutine waits and enters; any may leave.
type window struct {
	entered atomic.Uint64
	left    atomic.Uint64
	leaving atomic.Int32 // goroutines that are blocked handing packets on
	room    chan struct{}
	closed  <-chan struct{}
	timer   *time.Timer
}

func newWindow(closed <-chan struct{}) *window {
	w := &window{room: make(chan struct{}, 1), closed: closed, timer: time.NewTimer(windowPatience)}
	w.timer.Stop()
	return w
}

func (w *window) full() bool { return w.entered.Load()-w.left.Load() >= windowPackets }

// wait blocks until there is room for a batch, or the Tunnel closes.
func (w *window) wait() {
	for w.full() {
		w.timer.Reset(windowPatience)
		select {
		case <-w.room:
			w.timer.Stop()
		case <-w.closed:
			return
		case <-w.timer.C:
			if w.leaving.Load() == 0 {
				w.left.Store(w.entered.Load())
			}
		}
	}
}

// enter counts a batch in. last is the used part of its last buffer.
func (w *window) enter(packets int, last []byte) {
	ticket := w.entered.Add(uint64(packets))
	if place := ticketPlace(last); place != nil {
		binary.LittleEndian.PutUint64(place, ticket)
	}
}

// leave counts out the batch that ends with last.
func (w *window) leave(last []byte) { w.redeem(ticketOf(last)) }

// redeem ignores what cannot be a current ticket, as most buffers have none.
func (w *window) redeem(ticket uint64) {
	for left := w.left.Load(); left < ticket && ticket <= w.entered.Load(); left = w.left.Load() {
		if w.left.CompareAndSwap(left, ticket) {
			signal(w.room)
		}
	}
}

func ticketOf(buf []byte) uint64 {
	if place := ticketPlace(buf); place != nil {
		return binary.LittleEndian.Uint64(place)
	}
	return 0
}

func ticketPlace(buf []byte) []byte {
	if cap(buf)-len(buf) < ticketSize {
		return nil
	}
	return buf[cap(buf)-ticketSize : cap(buf)]
}
