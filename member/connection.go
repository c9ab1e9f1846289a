package member

import (
	"context"
	"fmt"

	"tunneld/identity"
	"tunneld/mux"
)

// connectionMethod is outside both tunneld's own methods and those under methodPrefix.
const connectionMethod mux.Method = "app-connection"

// A Connection carries whole messages to and from one peer, in order. It is the
// program's alone: tunneld's control messages have another.
type Connection = mux.Connection

// Connect returns the Connection to a peer, given by name, address or ID. Two members
// have at most one, even if both call at once, until either closes it or is lost. The
// context bounds only the connecting.
func (m *Member) Connect(ctx context.Context, peer string) (Connection, error) {
	r, other, err := m.findPeer(ctx, peer)
	if err != nil {
		return nil, err
	}
	var conn Connection
	if err = r.Streams.CheckAccess(other.ID); err == nil {
		conn, err = r.connections.Connect(ctx, other.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", other.Name, m.explain(err))
	}
	return conn, nil
}

// Accept waits for a Connection that a peer has opened. Connect returns the same one.
// Of each peer's, only the latest waits to be accepted.
func (m *Member) Accept(ctx context.Context) (Connection, Peer, error) {
	for m.Err() == nil {
		if conn, peer := m.nextArrival(); conn != nil {
			return conn, m.node.Load().peer(peer), nil
		}
		select {
		case <-m.arrived:
		case <-m.ctx.Done():
		case <-ctx.Done():
			return nil, Peer{}, ctx.Err()
		}
	}
	return nil, Peer{}, m.Err()
}

func (m *Member) nextArrival() (Connection, identity.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for peer, conn := range m.arrivals {
		delete(m.arrivals, peer)
		m.arrived.Notify() // another caller may take the next
		return conn, peer
	}
	return nil, identity.ID{}
}

// arrive also lets go of what removed members have left.
func (m *Member) arrive(peer identity.ID, conn Connection) {
	m.mu.Lock()
	defer m.mu.Unlock()
	members := m.node.Load().Roster.Current()
	for id := range m.arrivals {
		if !members.Has(id) {
			delete(m.arrivals, id)
		}
	}
	m.arrivals[peer] = conn
	m.arrived.Notify()
}
