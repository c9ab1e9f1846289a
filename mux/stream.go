package mux

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const (
	// textFollows is set in a QUIC error code, above the Code, when a notice
	// brings a text for it. textTimeout is how long the error waits for that.
	textFollows quic.StreamErrorCode = 1 << 32
	textTimeout                      = 2 * time.Second
)

// A Stream is a reliable, ordered stream of bytes or of messages. One goroutine
// may read while any number write, and any may close it. Its opener must end it
// with Close, Finish or Abort.
type Stream struct {
	link          *link
	quic          *quic.Stream
	header        Header
	reads, writes bool
	control       bool // it carries the Connection, and does not keep the link
	ctx           context.Context
	cancel        context.CancelCauseFunc
	ended         sync.Once
	released      context.Context // ends when closed is set
	release       context.CancelFunc
	started       atomic.Bool // until then it can be opened again on another link
	closed        atomic.Bool // by this end

	read, written atomic.Uint64

	messages messageReader
	drained  atomic.Bool // Read has met the end

	writing  chan struct{} // a lock, held across waits for the peer
	finished atomic.Bool   // by CloseWrite

	explained chan struct{} // closed once text is set
	text      string        // of the peer's Abort
}

func newStream(l *link, q *quic.Stream, h Header, opener bool) *Stream {
	s := &Stream{
		link: l, quic: q, header: h,
		reads: h.Kind != Sink, writes: h.Kind != Source,
		control:   h.Kind == connectionHeader.Kind && h.Method == connectionHeader.Method,
		writing:   make(chan struct{}, 1),
		explained: make(chan struct{}),
	}
	if !opener {
		s.reads, s.writes = s.writes, s.reads
	}
	s.ctx, s.cancel = context.WithCancelCause(l.ctx)
	s.released, s.release = context.WithCancel(context.Background())
	context.AfterFunc(q.Context(), func() {
		if e, ok := errors.AsType[*quic.StreamError](context.Cause(q.Context())); ok && e.Remote {
			s.cancel(&Error{Code: Code(e.ErrorCode)})
		}
	})
	l.growth.limit(q)
	l.mu.Lock()
	l.streams[q.StreamID()] = s
	l.mu.Unlock()
	l.opened.Notify()
	if s.control {
		l.use(0, closeTimeout)
	} else {
		l.use(+1, 0)
	}
	return s
}

// Peer returns the authenticated node at the other end.
func (s *Stream) Peer() identity.ID { return s.link.peer.id }

// Header returns the stream's header, with the version that was agreed.
func (s *Stream) Header() Header { return s.header }

// counters returns the peer's share of [Mux.Traffic], for traffic that travels
// beside the link to add itself to. They are valid while the link lives.
func (s *Stream) counters() *counters { return &s.link.peer.counters }

// Context ends when this end closes the stream or the link ends, and, before
// CloseWrite, when the peer closes or aborts it. Data may be left to read.
func (s *Stream) Context() context.Context { return s.ctx }

// AfterClose calls f, in a goroutine of its own, once this end has closed or aborted
// the stream. Until then data may arrive, even if Context has ended.
func (s *Stream) AfterClose(f func()) { context.AfterFunc(s.released, f) }

// Bytes returns how much this end has read and written so far.
func (s *Stream) Bytes() (read, written uint64) { return s.read.Load(), s.written.Load() }

// Exporter returns a secret that only the two ends of this link know (RFC 8446,
// section 7.5). It is the same for all of the link's streams.
func (s *Stream) Exporter(label string) ([32]byte, error) {
	state := s.link.conn.ConnectionState().TLS
	secret, err := state.ExportKeyingMaterial(label, nil, 32)
	if err != nil {
		return [32]byte{}, err
	}
	return [32]byte(secret), nil
}

// SetDeadline makes reads and writes fail with [os.ErrDeadlineExceeded] from t on.
func (s *Stream) SetDeadline(t time.Time) error { return s.quic.SetDeadline(t) }

// SetReadDeadline is SetDeadline for reads alone.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.quic.SetReadDeadline(t) }

// SetWriteDeadline is SetDeadline for writes alone.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.quic.SetWriteDeadline(t) }

// Read returns [io.EOF] at a normal end, and an *Error if the peer aborted.
func (s *Stream) Read(b []byte) (int, error) {
	if !s.reads {
		return 0, errDirection
	}
	n, err := s.quic.Read(b)
	s.read.Add(uint64(n))
	if s.control {
		s.link.use(0, closeTimeout)
	}
	if errors.Is(err, io.EOF) {
		s.drained.Store(true)
	}
	return n, s.translate(err)
}

// Write blocks while the peer is a window behind. It returns an *Error once the
// peer has closed or aborted the stream.
func (s *Stream) Write(b []byte) (int, error) {
	s.lockWrites()
	defer s.unlockWrites()
	return s.write(b)
}

func (s *Stream) lockWrites()   { s.writing <- struct{}{} }
func (s *Stream) unlockWrites() { <-s.writing }

func (s *Stream) write(b []byte) (int, error) {
	if !s.writes {
		return 0, errDirection
	}
	if s.finished.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.quic.Write(b)
	s.written.Add(uint64(n))
	return n, s.translate(err)
}

// CloseWrite tells the peer that all has been written, after any Write in
// progress. Reading goes on.
func (s *Stream) CloseWrite() error {
	if !s.writes {
		return errDirection
	}
	s.lockWrites()
	defer s.unlockWrites()
	return s.closeWrite()
}

func (s *Stream) closeWrite() error {
	s.finished.Store(true)
	if s.quic.Close() != nil {
		return s.translate(context.Cause(s.quic.Context()))
	}
	return nil
}

// Finish ends the writing, waits for the peer to end its side, and closes the
// stream. It discards what it reads meanwhile, and heeds the deadline. On a
// one-way stream, nil means that the receiver read everything and did not abort.
func (s *Stream) Finish() error {
	defer s.Close()
	if err := s.CloseWrite(); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, s.quic)
	return s.translate(err)
}

// Close frees the stream without blocking. What was written is still delivered
// while the link lives, followed by a normal end. The peer's further writes fail.
// It is an abort with CodeClosed if it interrupts a Write, or if the receiver of
// a one-way stream has not read to the end.
func (s *Stream) Close() error {
	s.end(func() {
		const code = quic.StreamErrorCode(CodeClosed)
		s.quic.CancelRead(code)
		if !s.writes && !s.drained.Load() {
			s.quic.CancelWrite(code)
			return
		}
		select {
		case s.writing <- struct{}{}:
			_ = s.quic.Close() // fails if the peer no longer reads
			s.unlockWrites()
		default:
			if !s.finished.Load() {
				s.quic.CancelWrite(code)
			}
		}
	})
	return nil
}

// Abort ends the stream both ways without blocking, and drops what is under way.
// The peer's reads and writes fail with an *Error. The text may be left out if
// the link is congested.
func (s *Stream) Abort(code Code, text string) {
	s.end(func() {
		wireCode := quic.StreamErrorCode(cmp.Or(code, CodeFailed))
		abort := &pb.StreamAbort{Stream: uint64(s.quic.StreamID()), Text: sanitize(text)}
		if text != "" && s.link.notify(&pb.LinkNotice{Abort: abort}) {
			wireCode |= textFollows
		}
		s.quic.CancelWrite(wireCode)
		s.quic.CancelRead(wireCode)
	})
}

func (s *Stream) end(tellPeer func()) {
	s.ended.Do(func() {
		s.closed.Store(true)
		s.cancel(net.ErrClosed)
		s.release()
		tellPeer()
		s.link.growth.release(s.quic.StreamID())
		s.link.mu.Lock()
		delete(s.link.streams, s.quic.StreamID())
		s.link.mu.Unlock()
		if !s.control {
			s.link.use(-1, idleTimeout)
		}
	})
}

// explain takes the text of the peer's Abort. The caller holds the link's lock.
func (s *Stream) explain(text string) {
	select {
	case <-s.explained:
	default:
		s.text = text
		close(s.explained)
	}
}

// translate turns an error of quic-go's into one of this package's.
func (s *Stream) translate(err error) error {
	if err == nil {
		return nil
	}
	if s.closed.Load() {
		return net.ErrClosed
	}
	if _, ours := errors.AsType[*Error](err); ours || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	reset, ok := errors.AsType[*quic.StreamError](err)
	if !ok {
		return s.link.lost(err)
	}
	e := &Error{Code: Code(reset.ErrorCode)}
	if reset.ErrorCode&textFollows != 0 {
		select {
		case <-s.explained:
			e.Text = s.text
		case <-s.link.ctx.Done():
		case <-time.After(textTimeout):
		}
	}
	return e
}
