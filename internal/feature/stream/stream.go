// Package stream has what the features that carry users' bytes have in common.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
	"tunneld/policy"
)

// GreetingTimeout bounds the messages that come before a stream's bytes.
const GreetingTimeout = 15 * time.Second

// maxGreeting bounds their size.
const maxGreeting = 4 << 10

// MaxOpen leaves some of a link's streams for packets and control.
const MaxOpen = mux.MaxStreams - 16

// Streams opens and serves streams on behalf of users.
type Streams struct {
	Roster ledger.View
	Mux    *mux.Mux
	Shuns  func(identity.ID) bool // those to which the policy allows no path; it may be nil
	Tasks  *task.Group

	open quota.Counts[identity.ID]
	// OnOpen, which may be nil, is told of the streams that OpenFor opens.
	OnOpen func(*mux.Stream, policy.Service)
	// OnDenial, which may be nil, is told of each flow that this node keeps from starting.
	OnDenial func(netip.Addr, policy.Service)
}

// OpenFor is Open for the stream that carries a service, and so counts as a flow.
func (st *Streams) OpenFor(ctx context.Context, peer roster.Member, h mux.Header, service policy.Service) (*mux.Stream, error) {
	s, err := st.Open(ctx, peer.ID, h)
	if err == nil && st.OnOpen != nil {
		st.OnOpen(s, service)
	}
	st.NoteDenial(err, peer, service)
	return s, err
}

// NoteDenial tells OnDenial if an error of Open is one.
func (st *Streams) NoteDenial(err error, peer roster.Member, service policy.Service) {
	if e, ok := errors.AsType[*mux.Error](err); ok && e.Code == mux.CodeDenied && st.OnDenial != nil {
		st.OnDenial(peer.IPv4, service)
	}
}

// Open is [mux.Mux.Open], within the limit.
func (st *Streams) Open(ctx context.Context, peer identity.ID, h mux.Header) (*mux.Stream, error) {
	if err := st.CheckAccess(peer); err != nil {
		return nil, err
	}
	if st.Shuns != nil && st.Shuns(peer) {
		return nil, &mux.Error{Code: mux.CodeDenied, Text: "denied by policy: no rule connects it with this machine; see `tunneld policy show`"}
	}
	if !st.open.Take(peer, MaxOpen) {
		return nil, fmt.Errorf("%d streams are open to that member, which is the limit; close some", MaxOpen)
	}
	s, err := st.Mux.Open(ctx, peer, h)
	if err != nil {
		st.open.Give(peer)
		return nil, err
	}
	context.AfterFunc(s.Context(), func() { st.open.Give(peer) })
	return s, nil
}

// CheckAccess fails with [mux.CodeDenied] if this node or peer is inactive.
func (st *Streams) CheckAccess(peer identity.ID) error {
	r, now := st.Roster.Current(), time.Now()
	if why := cmp.Or(r.WhyInactive(st.Roster.Self(), now), r.WhyInactive(peer, now)); why != nil {
		return &mux.Error{Code: mux.CodeDenied, Text: "denied: " + why.Error()}
	}
	return nil
}

// Conn makes a connection, to a port of the peer if it has one, of a duplex stream
// or of two one-way streams.
func (st *Streams) Conn(in, out *mux.Stream, port uint16) *Conn {
	peer, _ := st.Roster.Current().Member(in.Peer())
	return &Conn{st, in, out, peer.Name, netip.AddrPortFrom(ledger.Me(st.Roster).IPv4, 0), netip.AddrPortFrom(peer.IPv4, port)}
}

// Explain words what became of a stream to the member called name.
func (st *Streams) Explain(name string, err error) error {
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if st.Tasks.Context().Err() != nil {
		return api.Errorf(api.CodeOffline, "the tunnel went down on this machine; see `tunneld status`")
	}
	if peer, ok := st.Roster.Current().ByName(name); ok {
		err = cmp.Or(st.CheckAccess(peer.ID), err) // a lapse ends the link, which has no words for it
	}
	if e, ok := errors.AsType[*mux.Error](err); ok {
		code := api.CodeFailed
		switch e.Code {
		case mux.CodeDenied:
			code = api.CodePolicy
		case CodeRefused:
			code = api.CodeRefused
		case CodeNoReceiver:
			code = api.CodeNoReceiver
		}
		return api.Errorf(code, "%s: %v", name, e)
	}
	switch {
	case errors.Is(err, mux.ErrUnreachable):
		return api.Errorf(api.CodeOffline, "%s is offline, or cannot be reached; see `tunneld status`", name)
	case errors.Is(err, mux.ErrLinkLost):
		return api.Errorf(api.CodeOffline, "%s went down or out of reach (%v); see `tunneld status`", name, err)
	}
	return err
}

// SendGreeting sends one of the messages that come before a stream's bytes.
func SendGreeting(s *mux.Stream, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return s.Send(data)
}

// ReadGreeting closes s if ctx ends first.
func ReadGreeting(ctx context.Context, s *mux.Stream, m proto.Message) error {
	defer context.AfterFunc(ctx, func() { s.Close() })()
	_ = s.SetReadDeadline(time.Now().Add(GreetingTimeout)) // fails only on a dead stream
	data, err := s.NextWithin(maxGreeting)
	_ = s.SetReadDeadline(time.Time{})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return mux.ErrUnreachable
	case errors.Is(err, io.EOF), err == nil && proto.Unmarshal(data, m) != nil:
		return &mux.Error{Code: mux.CodeProtocol}
	}
	return err
}
