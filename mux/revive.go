package mux

import (
	"sync/atomic"
	"time"

	"tunneld/identity"
)

// QUIC doubles its wait after each unanswered packet, so left to itself a link
// stays silent after an outage for up to as long again. One acknowledgement ends
// that, and a probe draws one. But an end whose congestion window is full of lost
// packets is gagged: it sends no probe, only acknowledgements. quic-go asks for an
// answer to every 20th of those, so a run of probes from the other end frees it.
const (
	// A dial older than staleDial repeats itself too seldom to wait for.
	staleDial = 2 * time.Second

	// A link is in doubt when it has kept someone waiting for doubtAfter.
	doubtAfter = 400 * time.Millisecond
	// Probes are slowProbeGap apart, or quickProbeGap once the peer is heard.
	// The latter is above QUIC's delay of acknowledgements, so each gets its own.
	slowProbeGap  = 200 * time.Millisecond
	quickProbeGap = 30 * time.Millisecond
	// A round of probes lasts minRound, or roundTrips if that is longer.
	minRound   = 1500 * time.Millisecond
	roundTrips = 4
)

// Revive is for a peer to which a path has begun to work. It does not block.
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

// A monologue counts the packets sent to a peer since the last one from it. One
// may be an acknowledgement, but QUIC repeats itself in pairs.
type monologue struct {
	packets atomic.Uint32
	began   chan struct{}
}

func (m *monologue) sent() {
	if m.packets.Add(1) == 2 {
		signal(m.began)
	}
}

func (m *monologue) heard()        { m.packets.Store(0) }
func (m *monologue) ongoing() bool { return m.packets.Load() >= 2 }

// A revival watches a link that may be stuck, and probes it until an echo shows
// that both ends can send.
type revival struct {
	link     *link
	next     <-chan time.Time // nil while all is well
	verdict  time.Time        // the end of this round; zero unless probing
	received uint64           // packets, as of the start of the wait or the round
}

// suspect looks at the link again in a while.
func (r *revival) suspect() {
	if r.next == nil {
		r.next, r.received = time.After(doubtAfter), r.link.conn.ConnectionStats().PacketsReceived
	}
}

// begin starts a round of probes.
func (r *revival) begin() {
	stats := r.link.conn.ConnectionStats()
	r.verdict, r.received = time.Now().Add(max(minRound, roundTrips*stats.SmoothedRTT)), stats.PacketsReceived
	r.probe(slowProbeGap)
}

func (r *revival) probe(gap time.Duration) {
	r.link.sendProbe(probeAsk)
	r.next = time.After(gap)
}

// rest stops probing, but not watching if there is still cause.
func (r *revival) rest() {
	r.next, r.verdict = nil, time.Time{}
	if waiting, _ := r.link.stakes(); waiting || r.link.peer.monologue.ongoing() {
		r.suspect()
	}
}

// step acts when next is due. It returns false if a new link would serve better.
func (r *revival) step() bool {
	l := r.link
	heard := l.conn.ConnectionStats().PacketsReceived > r.received
	waiting, vital := l.stakes()
	switch {
	case r.verdict.IsZero() && (waiting || !heard && l.peer.monologue.ongoing()):
		r.begin()
	case r.verdict.IsZero():
		r.rest()
	case time.Now().Before(r.verdict) && heard:
		r.probe(quickProbeGap)
	case time.Now().Before(r.verdict):
		r.probe(slowProbeGap)
	case !l.mux.reaches(l.peer.id):
		r.next, r.verdict = nil, time.Time{} // until Revive
	case waiting && !vital:
		return false
	default:
		r.begin()
	}
	return true
}

func (m *Mux) reaches(id identity.ID) bool { return m.cfg.Reaches != nil && m.cfg.Reaches(id) }

// stakes reports whether a stream is waiting to start, and whether one has
// started whose user would miss it.
func (l *link) stakes() (waiting, vital bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.streams {
		started := s.started.Load()
		waiting, vital = waiting || !started, vital || started && !s.control
	}
	return waiting, vital
}
