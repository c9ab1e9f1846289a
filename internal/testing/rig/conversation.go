package rig

import (
	"context"
	"io"
	"sync/atomic"

	"tunneld/identity"
	"tunneld/internal/peer/control"
	"tunneld/mux"
)

// Deaf returns a conversation with a peer that reads nothing, and a count of the
// messages that wait for it.
func (m *Member) Deaf(peer identity.ID) (*control.Conversation, *atomic.Int32) {
	conn := deaf{gone: m.Tasks.Context().Done(), waiting: new(atomic.Int32)}
	return &control.Conversation{Peer: peer, Conn: conn, Tasks: m.Tasks}, conn.waiting
}

type deaf struct {
	mux.Connection
	gone    <-chan struct{}
	waiting *atomic.Int32
}

func (d deaf) Send([]byte) error {
	d.waiting.Add(1)
	<-d.gone
	return io.EOF
}

// Conversations is a [control.Dialer] that has these, and can open no other.
type Conversations map[identity.ID]*control.Conversation

// Open does nothing.
func (Conversations) Open(identity.ID) {}

// With returns nil for a peer that is missing.
func (c Conversations) With(peer identity.ID) *control.Conversation { return c[peer] }

// Connect fails for a peer that is missing.
func (c Conversations) Connect(_ context.Context, peer identity.ID) (*control.Conversation, error) {
	if c[peer] == nil {
		return nil, mux.ErrUnreachable
	}
	return c[peer], nil
}
