package mux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const (
	// openTimeout bounds Open, whatever its context.
	openTimeout = 30 * time.Second
	// headerTimeout is how long the opener of a stream has to send its header.
	headerTimeout = 10 * time.Second
)

// A Kind says which way a stream's data flows.
type Kind uint32

// The kinds are named for what the opener gets.
const (
	Source  Kind = 1 // the opener reads and the handler writes
	Sink    Kind = 2 // the opener writes and the handler reads
	Duplex  Kind = 3 // both do both
	Packets Kind = 4 // a duplex that IP packets travel beside, unreliably
)

// A Method names what a stream is for.
type Method string

// A Header is all that a Mux knows of a stream's purpose.
type Header struct {
	Kind    Kind
	Method  Method
	Version uint32
}

// A handler serves the streams that admit, unless it is nil, lets through.
type handler struct {
	admit func(*Stream) bool
	serve func(*Stream)
}

// handlers are the functions that serve incoming streams.
type handlers struct {
	mu       sync.Mutex
	byHeader map[Header]handler
}

// Handle serves one version of a method; nil stops serving it. A stream gets the
// highest version that is no higher than its opener's.
//
// Each call to serve has its own goroutine, and the stream is closed when it
// returns. It must return soon after the stream's Context ends.
func (m *Mux) Handle(h Header, serve func(*Stream)) { m.HandleIf(h, nil, serve) }

// HandleIf is Handle for the streams that admit lets through, before their opener has
// its answer. Admit must not read or write, and may abort a stream to say why not.
func (m *Mux) HandleIf(h Header, admit func(*Stream) bool, serve func(*Stream)) {
	m.handlers.mu.Lock()
	defer m.handlers.mu.Unlock()
	if m.handlers.byHeader == nil {
		m.handlers.byHeader = make(map[Header]handler)
	}
	if m.handlers.byHeader[h] = (handler{admit, serve}); serve == nil {
		delete(m.handlers.byHeader, h)
	}
}

func (hs *handlers) find(offer Header) (agreed Header, found handler, err error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	code := codeUnknownMethod
	for h, f := range hs.byHeader {
		if h.Kind != offer.Kind || h.Method != offer.Method {
			continue
		}
		code = codeVersion
		if h.Version <= offer.Version && h.Version >= agreed.Version {
			agreed, found = h, f
		}
	}
	if found.serve == nil {
		return Header{}, handler{}, &Error{Code: code}
	}
	return agreed, found, nil
}

// Open opens a stream, and a link first if need be. It returns when the peer has
// accepted the stream; a refusal is an *Error. h.Version is the highest that the
// caller speaks, and [Stream.Header] has the one agreed. The context bounds only
// the opening.
func (m *Mux) Open(ctx context.Context, peer identity.ID, h Header) (*Stream, error) {
	return m.open(ctx, peer, h, func(*Stream) {})
}

// open calls early to write what need not wait for the answer, on each stream that it tries.
func (m *Mux) open(ctx context.Context, peer identity.ID, h Header, early func(*Stream)) (*Stream, error) {
	if peer == m.self {
		return nil, errors.New("a node cannot open a stream to itself")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, ErrUnreachable)
	defer cancel()
	for ctx.Err() == nil {
		s, err := m.tryOpen(ctx, peer, h, early)
		switch {
		case err == nil:
			return s, nil
		case m.ctx.Err() != nil:
			return nil, net.ErrClosed
		case ctx.Err() == nil && !worthRedial(err):
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

func (m *Mux) tryOpen(ctx context.Context, peer identity.ID, h Header, early func(*Stream)) (*Stream, error) {
	l, err := m.linkTo(ctx, peer)
	if err != nil {
		return nil, err
	}
	q, err := l.conn.OpenStreamSync(ctx)
	if ctx.Err() != nil && err != nil {
		return nil, err
	} else if err != nil {
		return nil, l.lost(err)
	}
	s := newStream(l, q, h, true)
	stop := context.AfterFunc(ctx, func() { s.Abort(CodeClosed, "") })
	err = s.request(early)
	if err == nil {
		err = l.awaitChoice(ctx)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		s.Abort(CodeClosed, "")
		return nil, err
	}
	s.handOver()
	return s, nil
}

// handOver marks a stream as started. One for packets starts with the peer's offer.
func (s *Stream) handOver() { s.started.Store(s.header.Kind != Packets) }

// request sends the header and takes the answer.
func (s *Stream) request(early func(*Stream)) error {
	h := s.header
	frame := marshalFrame(&pb.StreamHeader{Kind: uint32(h.Kind), Method: sanitize(string(h.Method)), Version: h.Version, Level: s.link.mux.cfg.Level})
	if _, err := s.quic.Write(frame); err != nil {
		return s.translate(err)
	}
	early(s)
	var answer pb.StreamAnswer
	if err := readFrame(s.quic, &answer); err != nil {
		return s.translate(err)
	}
	if err := s.link.checkLevel(answer.GetLevel()); err != nil {
		refusal := refusalOf(err)
		s.Abort(refusal.Code, refusal.Text)
		return refusal
	}
	switch {
	case answer.GetCode() != 0:
		return &Error{Code(answer.GetCode()), sanitize(answer.GetText())}
	case answer.GetVersion() > h.Version:
		return &Error{CodeProtocol, fmt.Sprintf("the peer chose version %d, which was not offered", answer.GetVersion())}
	}
	s.header.Version = answer.GetVersion()
	return nil
}

// serve answers a stream that the peer opened, and runs its handler.
func (l *link) serve(q *quic.Stream) {
	_ = q.SetReadDeadline(time.Now().Add(headerTimeout))
	h, found, err := l.route(q)
	_ = q.SetDeadline(time.Now().Add(headerTimeout))
	if err != nil {
		refusal := refusalOf(err)
		_, _ = q.Write(marshalFrame(&pb.StreamAnswer{Code: uint32(refusal.Code), Text: sanitize(refusal.Text), Level: l.mux.cfg.Level}))
		q.CancelRead(quic.StreamErrorCode(refusal.Code))
		_ = q.Close()
		return
	}
	s := newStream(l, q, h, false)
	defer s.Close()
	if found.admit != nil && !found.admit(s) {
		s.Abort(CodeDenied, "")
		return
	}
	if _, err := q.Write(marshalFrame(&pb.StreamAnswer{Version: h.Version, Level: l.mux.cfg.Level})); err == nil {
		_ = q.SetDeadline(time.Time{})
		s.handOver()
		found.serve(s)
	}
}

func (l *link) route(q *quic.Stream) (Header, handler, error) {
	var header pb.StreamHeader
	if err := readFrame(q, &header); err != nil {
		return Header{}, handler{}, &Error{Code: CodeProtocol}
	}
	if err := l.checkLevel(header.GetLevel()); err != nil {
		return Header{}, handler{}, err
	}
	offer := Header{Kind(header.GetKind()), Method(sanitize(header.GetMethod())), header.GetVersion()}
	h, found, missing := l.mux.handlers.find(offer)
	// A peer without permission does not learn what is served.
	if authorize := l.mux.cfg.Authorize; authorize != nil {
		if err := authorize(l.peer.id, cmp.Or(h, offer)); err != nil {
			return Header{}, handler{}, err
		}
	}
	return h, found, missing
}

func (l *link) checkLevel(level uint32) error {
	if check := l.mux.cfg.CheckLevel; check != nil {
		return check(l.peer.id, level)
	}
	return nil
}
