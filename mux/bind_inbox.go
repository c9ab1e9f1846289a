package mux

import (
	"net"
	"sync"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/wire"
)

const (
	maxInboxDatagrams = 2048
	maxInboxBytes     = 3 << 20
	maxKeptSlotSize   = 2 << 10 // larger datagrams borrow from largeSlots
)

// An inbox takes datagrams from any goroutine to WireGuard's one receiver.
// While the receiver keeps up they are copied once, straight into its buffers.
// Otherwise they wait in a ring, which takes memory only as deep as it has
// been filled.
type inbox struct {
	mu      sync.Mutex
	filled  sync.Cond
	open    bool
	waiting batch // the receiver's buffers, while it is in take

	ring               [maxInboxDatagrams]inboxSlot
	head, count, bytes int
}

type inboxSlot struct {
	from *endpoint
	data []byte
	// large holds the datagram instead, if it is set.
	large *[]byte
}

var largeSlots = sync.Pool{New: func() any { return new(make([]byte, 0, device.MaxMessageSize)) }}

// charge is what a datagram counts for against maxInboxBytes. One that borrows
// from largeSlots holds 64 KiB however little of that it fills.
func charge(size int) int {
	if size > maxKeptSlotSize {
		return max(size, wire.MinTrain)
	}
	return size
}

func (s *inboxSlot) fill(from *endpoint, datagram []byte) {
	into := &s.data
	if len(datagram) > maxKeptSlotSize {
		s.large = largeSlots.Get().(*[]byte)
		into = s.large
	}
	s.from, *into = from, append((*into)[:0], datagram...)
}

// empty moves the datagram to b, and returns its size.
func (s *inboxSlot) empty(b *batch) int {
	if s.large == nil {
		b.add(s.from, s.data)
	} else {
		b.add(s.from, *s.large)
		largeSlots.Put(s.large)
	}
	s.from, s.large = nil, nil
	return b.sizes[b.n-1]
}

// A batch is the arguments of a [conn.ReceiveFunc], n of them filled.
type batch struct {
	bufs  [][]byte
	sizes []int
	from  []conn.Endpoint
	n     int
	bytes int
}

// full also holds after a train or two, so that WireGuard's workers share them.
func (b *batch) full() bool { return b.n == len(b.bufs) || b.bytes >= 96<<10 }

func (b *batch) add(from *endpoint, datagram []byte) {
	b.sizes[b.n], b.from[b.n] = copy(b.bufs[b.n], datagram), from
	b.n++
	b.bytes += len(datagram)
}

func newInbox() *inbox {
	in := new(inbox)
	in.filled.L = &in.mu
	return in
}

func (in *inbox) setOpen(open bool) {
	in.mu.Lock()
	in.open = open
	in.mu.Unlock()
	in.filled.Signal()
}

// put copies the datagrams that there is room for, and counts the others.
func (in *inbox) put(from *endpoint, datagrams ...[]byte) (dropped int) {
	in.mu.Lock()
	for _, d := range datagrams {
		switch {
		case !in.waiting.full():
			in.waiting.add(from, d)
		case in.count < len(in.ring) && in.bytes+charge(len(d)) <= maxInboxBytes:
			in.ring[(in.head+in.count)%len(in.ring)].fill(from, d)
			in.count++
			in.bytes += charge(len(d))
		default:
			dropped++
		}
	}
	in.mu.Unlock()
	in.filled.Signal()
	return dropped
}

// take blocks until it has put a datagram in b, and returns how many.
func (in *inbox) take(b batch) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.count > 0 && !b.full() {
		in.bytes -= charge(in.ring[in.head].empty(&b))
		in.head = (in.head + 1) % len(in.ring)
		in.count--
	}
	if in.count == 0 {
		in.head = 0
	}
	in.waiting = b
	for in.open && in.waiting.n == 0 {
		in.filled.Wait()
	}
	b, in.waiting = in.waiting, batch{}
	if !in.open {
		return 0, net.ErrClosed
	}
	return b.n, nil
}
