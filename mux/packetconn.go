package mux

import (
	"net"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
)

const (
	// packetSize is QUIC's minimum, which fits every path, relayed or not.
	packetSize = 1200
	// maxDatagram is the largest datagram that quic-go reads.
	maxDatagram = 1452
	// queueLength bounds the datagrams that wait for QUIC.
	queueLength = 1024
	// batchSize bounds the datagrams in one call to Network.Send.
	batchSize = 32
)

// A datagram is a pooled copy of what was only borrowed.
type datagram struct {
	from identity.ID // when incoming
	to   *peer       // when outgoing
	size int
	buf  [maxDatagram]byte
}

// A packetConn presents a Network to quic-go. Its addresses are *peer. Writes
// do not fail for want of a path, since that would end the link.
type packetConn struct {
	network  Network
	counters *tally.Counters
	local    net.Addr
	sender   func(identity.ID) *peer
	pool     sync.Pool
	in, out  chan *datagram
	closed   chan struct{}
	flushed  chan struct{}
}

func newPacketConn(network Network, counters *tally.Counters, local net.Addr, sender func(identity.ID) *peer) *packetConn {
	c := &packetConn{
		network:  network,
		counters: counters,
		local:    local,
		sender:   sender,
		pool:     sync.Pool{New: func() any { return new(datagram) }},
		in:       make(chan *datagram, queueLength),
		out:      make(chan *datagram, 2*batchSize),
		closed:   make(chan struct{}),
		flushed:  make(chan struct{}),
	}
	go c.transmit()
	return c
}

func (c *packetConn) copyOf(b []byte) *datagram {
	d := c.pool.Get().(*datagram)
	d.size = copy(d.buf[:], b)
	return d
}

// deliver queues a copy of b for ReadFrom, or drops it.
func (c *packetConn) deliver(from identity.ID, b []byte) {
	if len(b) > maxDatagram {
		return
	}
	d := c.copyOf(b)
	d.from = from
	select {
	case c.in <- d:
	default:
		c.pool.Put(d)
		c.counters.Drop(tally.LinkQueueFull, 1)
	}
}

func (c *packetConn) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		select {
		case d := <-c.in:
			p, n := c.sender(d.from), copy(b, d.buf[:d.size])
			c.pool.Put(d)
			if p != nil {
				p.rx.Add(uint64(n))
				p.unanswered.heard()
				return n, p, nil
			}
		case <-c.closed:
			return 0, nil, net.ErrClosed
		}
	}
}

func (c *packetConn) WriteTo(b []byte, addr net.Addr) (int, error) {
	d := c.copyOf(b)
	d.to = addr.(*peer)
	d.to.tx.Add(uint64(len(b)))
	d.to.unanswered.sent()
	select {
	case c.out <- d:
	case <-c.closed:
	}
	return len(b), nil
}

// transmit turns quic-go's single writes into batches, which the Network can
// send in one system call. It never waits for a batch to fill.
func (c *packetConn) transmit() {
	defer close(c.flushed)
	run := make([]*datagram, 0, batchSize)
	batch := make([][]byte, 0, batchSize)
	flush := func() {
		c.network.Send(run[0].to.id, batch)
		for _, d := range run {
			c.pool.Put(d)
		}
		run, batch = run[:0], batch[:0]
	}
	for {
		select {
		case d := <-c.out:
			if len(run) > 0 && run[0].to != d.to {
				flush()
			}
			run, batch = append(run, d), append(batch, d.buf[:d.size])
			if len(run) == batchSize || len(c.out) == 0 {
				flush()
			}
		case <-c.closed:
			if len(c.out) == 0 {
				return
			}
		}
	}
}

// Close sends what was written, and ends ReadFrom.
func (c *packetConn) Close() error {
	close(c.closed)
	<-c.flushed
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
