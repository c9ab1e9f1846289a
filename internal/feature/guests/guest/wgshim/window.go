package wgshim

import (
	"encoding/binary"
	"sync/atomic"
	"time"
)

const (
	// WindowPackets keeps the workers busy with about four full batches.
	WindowPackets = 192
	// WindowPatience is how long a full window may stand still before its
	// packets count as dropped.
	WindowPatience = 20 * time.Millisecond
	ticketSize     = 8
)

// A Window limits the packets inside WireGuard in one direction. Each takes
// 64 KiB there, and WireGuard's own queues would hold gigabytes.
//
// WireGuard drops packets without a word, so counting them in and out would
// drift. It also works in place, so a batch can carry a ticket at the far end
// of its last buffer: the number of packets that have entered. A ticket that
// comes out accounts for every packet before it.
//
// One goroutine waits and enters; any may leave.
type Window struct {
	entered atomic.Uint64
	left    atomic.Uint64
	leaving atomic.Int32 // goroutines that are blocked handing packets on
	room    chan struct{}
	closed  <-chan struct{}
	timer   *time.Timer
}

// NewWindow returns a Window that holds nothing up once closed is.
func NewWindow(closed <-chan struct{}) *Window {
	w := &Window{room: make(chan struct{}, 1), closed: closed, timer: time.NewTimer(WindowPatience)}
	w.timer.Stop()
	return w
}

// Inside returns how many packets have entered and not left.
func (w *Window) Inside() int { return int(w.entered.Load() - w.left.Load()) }

// Wait blocks until there is room for a batch.
func (w *Window) Wait() {
	for w.Inside() >= WindowPackets {
		w.timer.Reset(WindowPatience)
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

// Enter counts a batch in. last is the used part of its last buffer.
func (w *Window) Enter(packets int, last []byte) {
	ticket := w.entered.Add(uint64(packets))
	if place := ticketPlace(last); place != nil {
		binary.LittleEndian.PutUint64(place, ticket)
	}
}

// A Handover is a batch on its way to something that may block.
type Handover struct {
	window *Window
	ticket uint64
}

// HandOver begins to count out the batch that ends with last. Its buffers may
// then be written over.
func (w *Window) HandOver(last []byte) Handover {
	w.leaving.Add(1)
	return Handover{w, ticketOf(last)}
}

// Done counts the batch out.
func (h Handover) Done() {
	h.window.redeem(h.ticket)
	h.window.leaving.Add(-1)
}

// redeem ignores what cannot be a current ticket, as most buffers have none.
func (w *Window) redeem(ticket uint64) {
	for left := w.left.Load(); left < ticket && ticket <= w.entered.Load(); left = w.left.Load() {
		if w.left.CompareAndSwap(left, ticket) {
			select {
			case w.room <- struct{}{}:
			default:
			}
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
