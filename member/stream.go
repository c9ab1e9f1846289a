package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"tunneld/internal/base/task"
	"tunneld/mux"
	"tunneld/policy"
)

// methodPrefix keeps programs' methods apart from tunneld's, none of which has a slash.
const methodPrefix = "app/"

var methodName = regexp.MustCompile(`^[A-Za-z0-9._/-]{1,128}$`)

// A Kind says which way a stream's data flows.
type Kind int

// The kinds are named for what the opener gets.
const (
	Source = Kind(mux.Source) // the opener reads and the handler writes
	Sink   = Kind(mux.Sink)   // the opener writes and the handler reads
	Duplex = Kind(mux.Duplex) // both do both
)

func headerOf(kind Kind, method string) (mux.Header, error) {
	if kind != Source && kind != Sink && kind != Duplex {
		return mux.Header{}, fmt.Errorf("%d is no kind of stream; use Source, Sink or Duplex", kind)
	}
	if !methodName.MatchString(method) {
		return mux.Header{}, fmt.Errorf("%.80q is no method name; use 1 to 128 letters, digits, dots, slashes, hyphens and underscores", method)
	}
	return mux.Header{Kind: mux.Kind(kind), Method: mux.Method(methodPrefix + method), Version: 1}, nil
}

// Handle serves the streams of a kind that peers open under a method name, in place of
// any earlier handler. Nil stops serving them.
//
// Each call of handler has its own goroutine, and the stream is closed when it returns.
// If it returns an error, even [io.EOF], the opener's calls fail with that text. That may
// be as early as Open, since what is under way is dropped.
func (m *Member) Handle(kind Kind, method string, handler func(*Stream) error) error {
	header, err := headerOf(kind, method)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.up()
	if err != nil {
		return err
	}
	if handler == nil {
		delete(m.handlers, header)
		r.Transport.Mux.Handle(header, nil)
	} else {
		m.handlers[header] = handler
		m.serve(r, header, handler)
	}
	return nil
}

// serve keeps the node from waiting for the program's code when it closes.
func (m *Member) serve(r *running, header mux.Header, handler func(*Stream) error) {
	r.Transport.Mux.HandleIf(header, m.admit(r), func(s *mux.Stream) {
		stream, returned := &Stream{m, s, r.peer(s.Peer())}, make(chan struct{})
		go func() {
			defer close(returned)
			if err := handler(stream); err != nil {
				stream.Abort(err)
			}
		}()
		if !task.Wait(r.Streams.Tasks.Context(), returned) {
			s.Abort(mux.CodeFailed, "the member went down")
		}
	})
}

// admit holds what peers open to the policy, for as long as it is open.
func (m *Member) admit(r *running) func(*mux.Stream) bool {
	return func(s *mux.Stream) bool { return r.Access.Admit(s, policy.TCP(m.cfg.PolicyPort)) }
}

// Open opens a stream to the handler that a peer, given by name, address or ID, has for
// that kind and method. The context bounds only the opening.
func (m *Member) Open(ctx context.Context, peer string, kind Kind, method string) (*Stream, error) {
	header, err := headerOf(kind, method)
	if err != nil {
		return nil, err
	}
	r, other, err := m.findPeer(ctx, peer)
	if err != nil {
		return nil, err
	}
	s, err := r.Streams.Open(ctx, other.ID, header)
	if err != nil {
		return nil, fmt.Errorf("cannot open %q on %s: %w", method, other.Name, m.explain(err))
	}
	return &Stream{m, s, peerOf(other)}, nil
}

// A Stream is reliable and ordered. It carries either bytes, by Read and Write, or
// messages, by Next and Send. One goroutine may read while any number write. Its opener
// must end it with Close, Abort or, if it writes, Finish.
type Stream struct {
	member *Member
	stream *mux.Stream
	peer   Peer
}

func (s *Stream) explain(err error) error {
	if errors.Is(err, io.EOF) {
		return err
	}
	return s.member.explain(err)
}

// Peer returns the member at the other end, as it was when the stream opened.
func (s *Stream) Peer() Peer { return s.peer }

// Context ends when this end closes the stream, when the peer is lost, and, before
// CloseWrite, when the peer closes it. Data may be left to read.
func (s *Stream) Context() context.Context { return s.stream.Context() }

// Read returns [io.EOF] only at a normal end.
func (s *Stream) Read(b []byte) (int, error) {
	n, err := s.stream.Read(b)
	return n, s.explain(err)
}

// Write blocks while the peer is behind in reading.
func (s *Stream) Write(b []byte) (int, error) {
	n, err := s.stream.Write(b)
	return n, s.explain(err)
}

// Next blocks for one whole message. It returns [io.EOF] at a normal end.
func (s *Stream) Next() ([]byte, error) {
	message, err := s.stream.Next()
	return message, s.explain(err)
}

// Send writes one message, of at most 16 MiB.
func (s *Stream) Send(message []byte) error { return s.explain(s.stream.Send(message)) }

// SetDeadline makes reads and writes fail with [os.ErrDeadlineExceeded] from t on.
func (s *Stream) SetDeadline(t time.Time) error { return s.stream.SetDeadline(t) }

// CloseWrite tells the peer that all has been written. Reading goes on.
func (s *Stream) CloseWrite() error { return s.explain(s.stream.CloseWrite()) }

// Finish ends the writing, waits for the peer to end its side, and closes the stream.
// On a Sink, nil means that the handler read everything and returned no error.
func (s *Stream) Finish() error { return s.explain(s.stream.Finish()) }

// Close does not block. What was written is still delivered while the member runs.
func (s *Stream) Close() error { return s.stream.Close() }

// Abort closes the stream, and makes the peer's calls fail with the text of reason.
func (s *Stream) Abort(reason error) { s.stream.Abort(mux.CodeFailed, fmt.Sprint(reason)) }
