package mux

import (
	"sync"
	"sync/atomic"

	"tunneld/internal/base/task"
)

// An inbox holds this much, and as much again that is being opened.
const (
	maxInboxDatagrams = 2048
	maxInboxBytes     = 2 << 20
)

// An inbox keeps copies of datagrams for a receiver's own goroutine. It takes memory
// only as far as it has been filled.
type inbox struct {
	filled task.Signal
	busy   atomic.Bool // datagrams wait, or are being drained; written under mu

	mu       sync.Mutex
	waiting  parcel
	draining parcel // not under mu: one goroutine drains at a time
}

// A parcel is datagrams, laid end to end.
type parcel struct {
	data    []byte
	entries []parcelEntry
}

type parcelEntry struct {
	from origin
	size int
}

// put returns the datagrams that there is no room for.
func (in *inbox) put(from origin, datagrams [][]byte) (left [][]byte) {
	defer in.filled.Notify()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.busy.Store(true)
	w := &in.waiting
	for i, d := range datagrams {
		if len(w.entries) == maxInboxDatagrams || len(w.data)+len(d) > maxInboxBytes {
			return datagrams[i:]
		}
		w.data, w.entries = append(w.data, d...), append(w.entries, parcelEntry{from, len(d)})
	}
	return nil
}

// drain lends out what has come so far, in order.
func (in *inbox) drain(open func(origin, []byte)) {
	if !in.busy.Load() {
		return
	}
	in.mu.Lock()
	in.waiting, in.draining = parcel{in.draining.data[:0], in.draining.entries[:0]}, in.waiting
	in.mu.Unlock()

	data := in.draining.data
	for _, e := range in.draining.entries {
		open(e.from, data[:e.size])
		data = data[e.size:]
	}
	clear(in.draining.entries) // so that old keys are not kept

	in.mu.Lock()
	in.busy.Store(len(in.waiting.entries) > 0)
	in.mu.Unlock()
}
