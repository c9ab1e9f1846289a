// Package websock carries datagrams over WebSocket and TLS, for networks that
// let out nothing but HTTPS.
//
// The TLS is a disguise, and nobody verifies its certificate: all that travels
// inside is made for an open network, and is protected as it is over UDP.
package websock

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

const (
	path = "/v1/stream"
	// maxHeader bounds the HTTP headers that either end reads.
	maxHeader = 16 << 10
	// A message takes records until it has fullMessage bytes.
	fullMessage = 32 << 10
	maxMessage  = 128 << 10
	// flushTimeout is ample for a write that the system has room for.
	flushTimeout = 100 * time.Millisecond
)

// A Conn is an [underlay.Conn] with one correspondent, so it ignores the address
// of a write. Unlike a UDP socket it closes itself when the stream breaks.
type Conn struct {
	socket  net.Conn // beneath the TLS
	ws      *websocket.Conn
	stream  io.ReadWriter // each write is a message
	remote  netip.AddrPort
	queue   *queue
	ctx     context.Context
	cancel  context.CancelFunc
	idle    chan struct{} // yields while send has nothing to do
	stopped chan struct{} // closed when send has returned
}

var _ underlay.Conn = (*Conn)(nil)

func newConn(socket net.Conn, ws *websocket.Conn) *Conn {
	c := &Conn{
		socket: socket, ws: ws, remote: addrPort(socket.RemoteAddr()), queue: newQueue(),
		idle: make(chan struct{}), stopped: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.stream = websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
	ws.SetReadLimit(maxMessage) // which NetConn has lifted
	go c.send()
	return c
}

func addrPort(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String()) // a TCP address always parses
	return parsed
}

// Remote returns the other end of the TCP connection, which may be a proxy, or
// the client that a reverse proxy on this machine has named.
func (c *Conn) Remote() netip.AddrPort { return c.remote }

// Read implements [underlay.Conn]. b must hold [underlay.ReadSize] bytes.
func (c *Conn) Read(b []byte) (n, segment int, from netip.AddrPort, err error) {
	if n, segment, err = readRecord(c.stream, b); err != nil {
		_ = c.Close()
		return 0, 0, c.remote, errors.Join(net.ErrClosed, err)
	}
	return n, segment, c.remote, nil
}

// Write queues a copy of the batch and never waits. A full queue drops from
// whichever flow has the most in it.
func (c *Conn) Write(batch []byte, segment int, _ netip.AddrPort) error {
	switch {
	case c.ctx.Err() != nil:
		return net.ErrClosed
	case len(batch) == 0:
		return nil
	case len(batch) > underlay.MaxBatch || segment <= 0:
		return errBadRecord
	}
	c.queue.push(batch, min(segment, len(batch)))
	return nil
}

// CountDrops has the datagrams that a full queue drops added to counter.
func (c *Conn) CountDrops(counter *atomic.Uint64) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.queue.dropped = counter
}

// WriteTTL fails: a stream has no hops to count.
func (*Conn) WriteTTL([]byte, int, netip.AddrPort) error { return errors.ErrUnsupported }

// Port returns the local TCP port.
func (c *Conn) Port() uint16 { return addrPort(c.socket.LocalAddr()).Port() }

// Flush waits until the system has taken what is queued, or the stream seems stalled.
func (c *Conn) Flush() {
	ctx, cancel := context.WithTimeout(c.ctx, flushTimeout)
	defer cancel()
	for range 2 { // the first time, send may not have seen the latest write
		task.Wait(ctx, c.idle)
	}
}

// Close drops what is queued, and does not wait for the other end.
func (c *Conn) Close() error {
	c.cancel()
	_ = c.socket.Close() // first, so that no closing frame can block
	<-c.stopped
	return nil
}

func (c *Conn) send() {
	defer close(c.stopped)
	defer func() {
		c.cancel()
		_ = c.socket.Close()
		_ = c.ws.CloseNow()
	}()
	var message []byte
	for {
		if message = c.queue.pop(message[:0]); len(message) > 0 {
			if _, err := c.stream.Write(message); err != nil {
				return
			}
			continue
		}
		select {
		case <-c.queue.filled:
		case c.idle <- struct{}{}:
		case <-c.ctx.Done():
			return
		}
	}
}
