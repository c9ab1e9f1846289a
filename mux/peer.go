package mux

import (
	"errors"
	"maps"
	"sync/atomic"

	"tunneld/identity"
	"tunneld/internal/base/task"
)

// maxPeers bounds the peers that a Mux remembers, and so its links.
const maxPeers = 4096

var errTooManyPeers = errors.New("this node has too many links")

// counters are the bytes received from and sent to one peer.
type counters struct{ rx, tx atomic.Uint64 }

// A peer is what outlives a link. It is also the address that QUIC sends to.
type peer struct {
	counters
	id         identity.ID
	name       string
	unanswered unansweredCount
	outbox     outbox

	// Guarded by Mux.mu.
	link       *link // the chosen one, which may have ended
	dial       *dial // from the first packet until a link is chosen
	handshakes int   // incoming
}

func newPeer(id identity.ID) *peer {
	return &peer{
		id: id, name: id.String(),
		unanswered: unansweredCount{began: task.NewSignal()},
		outbox:     outbox{to: id, lock: make(chan struct{}, 1)},
	}
}

func (p *peer) Network() string { return "tunneld" }
func (p *peer) String() string  { return p.name }

// current returns the link in use, or nil.
func (p *peer) current() *link {
	if p.link == nil || p.link.ctx.Err() != nil {
		return nil
	}
	return p.link
}

// disconnect ends the link and the dial.
func (p *peer) disconnect(why ending) {
	if p.link != nil {
		p.link.end(why)
	}
	if p.dial != nil {
		p.dial.end(why)
	}
	p.link, p.dial = nil, nil
}

// remember returns the record of a peer, making one if need be. A full table
// gives up the traffic counts of the peers not in use. The caller holds m.mu.
func (m *Mux) remember(id identity.ID) (*peer, error) {
	if p := m.peers[id]; p != nil {
		return p, nil
	}
	if len(m.peers) >= maxPeers {
		maps.DeleteFunc(m.peers, func(_ identity.ID, p *peer) bool {
			return p.link == nil && p.dial == nil && p.handshakes == 0
		})
	}
	if len(m.peers) >= maxPeers {
		return nil, errTooManyPeers
	}
	m.peers[id] = newPeer(id)
	return m.peers[id], nil
}

// sender returns the peer that a datagram came from, or nil for a stranger,
// who gets no answer and leaves no trace.
func (m *Mux) sender(id identity.ID) *peer {
	m.mu.Lock()
	p := m.peers[id]
	m.mu.Unlock()
	if p != nil || !m.admits(id) {
		return p
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p, _ = m.remember(id)
	return p
}

func (m *Mux) admits(id identity.ID) bool {
	return id != m.self && (m.cfg.Admit == nil || m.cfg.Admit(id))
}
