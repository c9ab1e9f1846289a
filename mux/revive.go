package mux

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/base/task"
)

// QUIC doubles its wait after each unanswered packet, so left to itself a link
// stays silent after an outage for up to as long again. One acknowledgement ends
// that, and a probe draws one. But an end whose congestion window is full of lost
// packets is blocked: it sends no probe, only acknowledgements. quic-go asks for an
// answer to every 20th of those, so a run of probes from the other end frees it.
const (
	// A dial older than staleDial repeats itself too seldom to wait for.
	staleDial = 2 * time.Second
	// dialCheckGap is how often a dial is checked for having been silent that long.
	dialCheckGap = staleDial / 4

	// A link is in doubt when it has kept someone waiting for doubtAfter, and over a round trip.
	doubtAfter = 400 * time.Millisecond
	// Probes are slowProbeGap apart, or quickProbeGap once the peer is heard.
	// The latter is above QUIC's delay of acknowledgements, so each gets its own.
	slowProbeGap  = 200 * time.Millisecond
	quickProbeGap = 30 * time.Millisecond
	// A path gets no more than probesPerTrip. One with over queuedTrip of queue gets one,
	// since more would only keep it full.
	probesPerTrip = 8
	queuedTrip    = 300 * time.Millisecond
	// A round of probes lasts minRound, or roundTrips if that is longer.
	minRound   = 1500 * time.Millisecond
	roundTrips = 4
	// On a very steady path an acknowledgement leaves no trace, so this many echoes will do.
	maxUnackedEchoes = 3
)

// Revive is for a peer to which a path has begun to work. It does not block.
func (m *Mux) Revive(id identity.ID) {
	if t := m.tunnel.Load(); t != nil {
		if p := t.peer(id); p != nil {
			p.revived.Notify()
		}
	}
	stale := m.staleAfter(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[id]
	if p == nil {
		return
	}
	if l := p.current(); l != nil {
		l.revive.Notify()
	} else if p.dial != nil && time.Since(p.dial.began) > stale {
		p.disconnect(endReset) // waiting calls to Open dial again
	}
}

// watchDial starts a dial over once it has backed off on a path that works. Loss
// that the path outlives brings no call to Revive.
func (m *Mux) watchDial(ctx context.Context, p *peer, d *dial) {
	sent, since := p.tx.Load(), time.Now()
	for task.Sleep(ctx, dialCheckGap) {
		if now := p.tx.Load(); now != sent {
			sent, since = now, time.Now()
		} else if time.Since(since) >= m.staleAfter(p.id) && m.reaches(p.id) {
			d.end(endReset) // waiting calls to Open dial again
		}
	}
}

// An unansweredCount counts the packets sent to a peer since the last one from it. One
// may be an acknowledgement, but QUIC repeats itself in pairs.
type unansweredCount struct {
	packets atomic.Uint32
	began   task.Signal
}

func (u *unansweredCount) sent() {
	if u.packets.Add(1) == 2 {
		u.began.Notify()
	}
}

func (u *unansweredCount) heard()        { u.packets.Store(0) }
func (u *unansweredCount) ongoing() bool { return u.packets.Load() >= 2 }

// A stallWatch looks after a link that may be stuck, and probes it until an echo shows
// that both ends can send.
type stallWatch struct {
	link          *link
	next          <-chan time.Time     // nil while all is well
	roundEnds     time.Time            // the end of this round; zero unless probing
	received      uint64               // packets, as of the start of the wait or the round
	before        quic.ConnectionStats // as of the start of the round
	unackedEchoes int                  // echoes in a row that brought no acknowledgement
}

// suspect looks at the link again in a while.
func (w *stallWatch) suspect() {
	if w.next == nil {
		w.next, w.received = time.After(max(doubtAfter, w.roundTrip()*3/2)), w.link.conn.ConnectionStats().PacketsReceived
	}
}

// begin starts a round of probes.
func (w *stallWatch) begin() {
	stats := w.link.conn.ConnectionStats()
	w.roundEnds, w.received = time.Now().Add(max(minRound, roundTrips*w.roundTrip())), stats.PacketsReceived
	w.before = stats
	w.probe(slowProbeGap)
}

func (w *stallWatch) probe(gap time.Duration) {
	w.link.sendProbe(probeAsk)
	least := w.roundTrip()
	if least-w.link.conn.ConnectionStats().MinRTT < queuedTrip {
		least /= probesPerTrip
	}
	w.next = time.After(max(gap, least))
}

// roundTrip heeds the path too, since QUIC is slow to believe in a queue.
func (w *stallWatch) roundTrip() time.Duration {
	return max(w.link.conn.ConnectionStats().SmoothedRTT, w.link.mux.roundTrip(w.link.peer.id))
}

// echoed takes an echo. Only an acknowledgement ends QUIC's back-off, and that may
// have been lost in a packet of its own. One that came has timed a round trip.
func (w *stallWatch) echoed() {
	stats := w.link.conn.ConnectionStats()
	timed := stats.SmoothedRTT != w.before.SmoothedRTT || stats.MeanDeviation != w.before.MeanDeviation
	if w.unackedEchoes++; w.roundEnds.IsZero() || timed || w.unackedEchoes >= maxUnackedEchoes {
		w.unackedEchoes = 0
		w.rest()
	} else {
		w.begin()
	}
}

// rest stops probing, but not watching if there is still cause.
func (w *stallWatch) rest() {
	w.next, w.roundEnds = nil, time.Time{}
	if waiting, _ := w.link.streamUse(); waiting || w.link.peer.unanswered.ongoing() {
		w.suspect()
	}
}

// step acts when next is due. It returns false if a new link would serve better.
func (w *stallWatch) step() bool {
	l := w.link
	stats := l.conn.ConnectionStats()
	heard, blocked := stats.PacketsReceived > w.received, stats.PacketsSent == w.before.PacketsSent
	waiting, inUse := l.streamUse()
	switch {
	case w.roundEnds.IsZero() && (waiting || !heard && l.peer.unanswered.ongoing()):
		w.begin()
	case w.roundEnds.IsZero():
		w.rest()
	case time.Now().Before(w.roundEnds) && heard:
		w.probe(quickProbeGap)
	case time.Now().Before(w.roundEnds):
		w.probe(slowProbeGap)
	case !l.mux.reaches(l.peer.id):
		w.next, w.roundEnds = nil, time.Time{} // until Revive
	case !inUse && (waiting || blocked && !heard): // in the latter case neither end can free the other
		return false
	default:
		w.begin()
	}
	return true
}

func (m *Mux) reaches(id identity.ID) bool { return m.cfg.Reaches != nil && m.cfg.Reaches(id) }

func (m *Mux) roundTrip(id identity.ID) time.Duration {
	if m.cfg.RoundTrip == nil {
		return 0
	}
	return m.cfg.RoundTrip(id)
}

// staleAfter is staleDial, unless the path is so slow that a dial would never finish in that time.
func (m *Mux) staleAfter(id identity.ID) time.Duration {
	return max(staleDial, roundTrips*m.roundTrip(id))
}

// streamUse reports whether a stream is waiting to start, and whether one has
// started whose user would miss it.
func (l *link) streamUse() (waiting, inUse bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.streams {
		started := s.started.Load()
		waiting, inUse = waiting || !started, inUse || started && !s.control
	}
	return waiting, inUse
}
