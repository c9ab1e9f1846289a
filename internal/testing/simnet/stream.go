package simnet

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// window is how many bytes may be written to a connection and not yet read.
const window = 256 << 10

// A pipe is one direction of a TCP connection.
type pipe struct {
	from, to *Host
	history  int // of both hosts when it opened
	latency  time.Duration
	changed  *sync.Cond // shared with the other direction

	buffer  bytes.Buffer
	flying  []segment
	arrived int  // bytes at the front of buffer that may be read
	eof     bool // the writer's Close has arrived
}

type segment struct {
	due  time.Time
	size int // 0 for the end of the stream
}

// newPipes returns both directions of a connection.
func newPipes(a, b *Host, latency time.Duration) (there, back *pipe) {
	history, changed := a.history()+b.history(), sync.NewCond(&a.net.mu)
	return &pipe{from: a, to: b, history: history, latency: latency, changed: changed},
		&pipe{from: b, to: a, history: history, latency: latency, changed: changed}
}

func (p *pipe) send(b []byte) {
	p.buffer.Write(b)
	p.flying = append(p.flying, segment{time.Now().Add(p.latency), len(b)})
	p.from.net.clock.after(p.latency, p.arrive)
}

func (p *pipe) arrive() {
	n := p.from.net
	if p.from != p.to && p.from.history()+p.to.history() != p.history {
		return // an address of the connection is gone for good
	}
	if n.isCut(&p.from.node, &p.to.node) {
		if !slices.Contains(n.stalled, p) {
			n.stalled = append(n.stalled, p)
		}
		return
	}
	for ; len(p.flying) > 0 && !p.flying[0].due.After(time.Now()); p.flying = p.flying[1:] {
		p.arrived += p.flying[0].size
		p.eof = p.flying[0].size == 0
	}
	p.changed.Broadcast()
}

// A stream is one end of a TCP connection.
type stream struct {
	in, out         *pipe
	local, remote   netip.AddrPort
	closed          bool
	readBy, writeBy deadline
}

func (s *stream) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(s.local) }
func (s *stream) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote) }

func (s *stream) Read(b []byte) (int, error) {
	s.in.changed.L.Lock()
	defer s.in.changed.L.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.readBy.passed():
			return 0, os.ErrDeadlineExceeded
		case s.in.arrived > 0 || len(b) == 0:
			n := copy(b, s.in.buffer.Next(min(len(b), s.in.arrived)))
			s.in.arrived -= n
			s.in.changed.Broadcast()
			return n, nil
		case s.in.eof:
			return 0, io.EOF
		}
		s.in.changed.Wait()
	}
}

func (s *stream) Write(b []byte) (n int, err error) {
	s.out.changed.L.Lock()
	defer s.out.changed.L.Unlock()
	for {
		room := min(len(b)-n, window-s.out.buffer.Len())
		switch {
		case s.closed:
			return n, net.ErrClosed
		case s.writeBy.passed():
			return n, os.ErrDeadlineExceeded
		case s.in.eof:
			return n, syscall.EPIPE
		case room > 0:
			s.out.send(b[n : n+room])
			n += room
		case n == len(b):
			return n, nil
		default:
			s.out.changed.Wait()
		}
	}
}

func (s *stream) Close() error {
	s.in.changed.L.Lock()
	defer s.in.changed.L.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.close()
	return nil
}

func (s *stream) close() {
	s.closed = true
	s.out.send(nil)
	s.in.changed.Broadcast()
}

func (s *stream) SetDeadline(t time.Time) error {
	s.readBy.set(t, s.in.changed)
	s.writeBy.set(t, s.out.changed)
	return nil
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.readBy.set(t, s.in.changed)
	return nil
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.writeBy.set(t, s.out.changed)
	return nil
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// set moves the deadline, at which it wakes those who wait on changed.
func (d *deadline) set(at time.Time, changed *sync.Cond) {
	changed.L.Lock()
	defer changed.L.Unlock()
	d.at = at
	if d.timer != nil {
		d.timer.Stop()
	}
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), func() {
			changed.L.Lock()
			defer changed.L.Unlock()
			changed.Broadcast()
		})
	}
}
