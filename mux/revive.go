package mux

import (
	"time"

	"tunneld/identity"
)

const (
	// A dial older than staleDial repeats itself too seldom to wait for.
	staleDial = 2 * time.Second

	reviveGap       = 500 * time.Millisecond
	maxReviveProbes = 10
)

// Revive is for a peer to which a path has begun to work. QUIC doubles its wait
// after each unanswered packet, so left to itself a link stays silent after an
// outage for up to as long again. Revive does not block.
func (m *Mux) Revive(id identity.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[id]
	if p == nil {
		return
	}
	if l := p.current(); l != nil {
		signal(l.revive)
	} else if p.dial != nil && time.Since(p.dial.began) > staleDial {
		p.disconnect(endReset) // waiting calls to Open dial again
	}
}

// A revival probes a link until the peer answers. The acknowledgement of a probe
// shows QUIC what was lost before it, which it then sends again at once.
type revival struct {
	next     <-chan time.Time // nil when there is no more to do
	probes   int
	received uint64 // packets, as of the last probe
}

func (r *revival) step(l *link) {
	received := l.conn.ConnectionStats().PacketsReceived
	// What follows the first probe may be only the peer's own.
	if answered := r.probes > 1 && received > r.received; answered || r.probes == maxReviveProbes {
		*r = revival{}
		return
	}
	l.sendProbe()
	*r = revival{time.After(reviveGap), r.probes + 1, received}
}
