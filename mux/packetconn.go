package mux

import (
	"net"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
)

const (
	// packetSize is QUIC's minimum, which fits every path, relayed or not.
	packetSize = 1200
	// maxDatagram is the largest datagram that quic-go reads.
	maxDatagram = 1452
	// queueLength bounds the datagrams that wait for QUIC.
	queueLength = 1024
)

// A backlog holds copies of incoming datagrams, end to end.
type backlog struct {
	bytes     []byte
	datagrams []queued
}

type queued struct {
	from       identity.ID
	start, end int
}

var backlogs = sync.Pool{New: func() any { return new(backlog) }}

// A packetConn presents a Network to quic-go. Its addresses are *peer. Writes
// do not fail for want of a path, since that would end the link.
type packetConn struct {
	network  Network
	counters *tally.Counters
	local    net.Addr
	sender   func(identity.ID) *peer
	arrived  task.Signal
	closed   chan struct{}

	mu      sync.Mutex
	waiting *backlog // or nil
	queued  int      // datagrams in waiting and reading

	// Only ReadFrom uses these. It takes all that waits at once.
	reading *backlog // or nil
	next    int
	from    *peer // of the datagram before next; nil for a stranger
}

func newPacketConn(network Network, counters *tally.Counters, local net.Addr, sender func(identity.ID) *peer) *packetConn {
	return &packetConn{
		network:  network,
		counters: counters,
		local:    local,
		sender:   sender,
		arrived:  task.NewSignal(),
		closed:   make(chan struct{}),
	}
}

// deliver queues a copy of b for ReadFrom, or drops it.
func (c *packetConn) deliver(from identity.ID, b []byte) {
	if len(b) > maxDatagram {
		c.counters.Drop(tally.BadDatagram, 1)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queued == queueLength {
		c.counters.Drop(tally.LinkQueueFull, 1)
		return
	}
	if c.waiting == nil {
		c.waiting = backlogs.Get().(*backlog)
		c.arrived.Notify()
	}
	w := c.waiting
	w.datagrams = append(w.datagrams, queued{from, len(w.bytes), len(w.bytes) + len(b)})
	w.bytes = append(w.bytes, b...)
	c.queued++
}

func (c *packetConn) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		if c.reading == nil && !c.takeBacklog() {
			return 0, nil, net.ErrClosed
		}
		d := c.reading.datagrams[c.next]
		if c.next == 0 || d.from != c.reading.datagrams[c.next-1].from {
			c.from = c.sender(d.from)
		}
		n := copy(b, c.reading.bytes[d.start:d.end])
		if c.next++; c.next == len(c.reading.datagrams) {
			c.freeBacklog()
		}
		if p := c.from; p != nil {
			p.rx.Add(uint64(n))
			p.unanswered.heard()
			return n, p, nil
		}
	}
}

// takeBacklog waits for datagrams to read, and returns false once c is closed.
func (c *packetConn) takeBacklog() bool {
	select {
	case <-c.arrived:
	case <-c.closed:
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading, c.waiting = c.waiting, nil
	return true
}

func (c *packetConn) freeBacklog() {
	c.mu.Lock()
	c.queued -= c.next
	c.mu.Unlock()
	*c.reading = backlog{c.reading.bytes[:0], c.reading.datagrams[:0]}
	backlogs.Put(c.reading)
	c.reading, c.next = nil, 0
}

func (c *packetConn) WriteTo(b []byte, addr net.Addr) (int, error) {
	p := addr.(*peer)
	p.tx.Add(uint64(len(b)))
	p.unanswered.sent()
	p.outbox.write(c.network, b)
	return len(b), nil
}

// Close ends ReadFrom.
func (c *packetConn) Close() error {
	close(c.closed)
	return nil
}

func (c *packetConn) LocalAddr() net.Addr { return c.local }

// quic-go sets a deadline only to stop reading, which Close has done by then.
func (*packetConn) SetDeadline(time.Time) error      { return nil }
func (*packetConn) SetReadDeadline(time.Time) error  { return nil }
func (*packetConn) SetWriteDeadline(time.Time) error { return nil }

// Without these, quic-go prints a warning about socket buffers.
func (*packetConn) SetReadBuffer(int) error  { return nil }
func (*packetConn) SetWriteBuffer(int) error { return nil }
