package punch

import (
	"net/netip"
	"time"

	"tunneld/internal/wire/pb"
)

const (
	firstBackOff = 2 * time.Second
	lastBackOff  = 2 * time.Minute
	// higherIDDelay is how long the higher ID waits, so that two rounds seldom cross.
	higherIDDelay = 300 * time.Millisecond
	// A peer may begin roundBurst rounds at once, and then one in each roundGap.
	roundBurst = 8
	roundGap   = time.Second
	// An obstacle that seems to last is checked once in so many misses: a busy
	// NAT that counts its ports can look random.
	recheckMisses = 4
)

// rounds schedules the punching with one peer. An easy round tries the main
// sockets' addresses. If it misses, a hard round measures both NATs and tries
// new sockets. If that misses too, both come again after a back-off.
type rounds struct {
	running  *round
	last     uint64 // the id of the latest to end
	next     instant
	nextHard bool
	stale    bool // the peer has not heard our present candidates
	queued   bool // a hard round is due, and waits for its turn
	misses   int
	declines int // of our hard rounds by the peer, in a row
	obstacle obstacle
	theirs   side // as of its latest Offer to name a NAT
	load     load

	lastOffer    instant // the stamp of the peer's latest
	roundsPaidAt instant // paces the rounds that the peer begins
}

func (rs *rounds) startOver() {
	rs.next, rs.nextHard, rs.stale, rs.queued = 0, false, true, false
	rs.misses, rs.declines, rs.obstacle = 0, 0, stillTrying
}

func (m *machine) stepRounds(p *peer, a *alarm) {
	rs := &p.rounds
	if p.current != nil && !p.current.direct() {
		m.learnNAT() // while the relay is being proved, so that the first Offer can tell
	}
	if rs.running != nil && rs.stale && p.current.proven() {
		m.endRound(p)
	}
	if rs.running != nil && !m.stepRound(p, rs.running, a) {
		m.concludeRound(p)
	}
	if rs.running != nil || !m.active(p) || !p.current.proven() || p.current.direct() && !rs.stale || !a.due(rs.next) {
		return
	}
	hard := rs.nextHard && !rs.stale
	if rs.queued = hard && !m.hasTurn(p); rs.queued || m.routerEntries.left(m.now) < maxCandidates {
		rs.next = a.in(m.jitter(time.Second))
		return
	}
	m.beginRound(p, m.rand.Uint64(), hard)
	rs.running.called = true
	m.stepRound(p, rs.running, a)
}

// concludeRound ends a round that has run its course, and plans the next.
func (m *machine) concludeRound(p *peer) {
	rs, r := &p.rounds, p.rounds.running
	m.endRound(p)
	if r.declined() {
		m.postpone(p, r)
		return
	}
	if r.hard {
		rs.declines = 0
	}
	var wait time.Duration
	switch {
	case r.theirs == nil && !r.hard:
		wait = doubled(firstBackOff, rs.misses, lastBackOff)
		rs.misses++
	case !r.hard && r.obstacle == stillTrying && (!rs.obstacle.lasting() || rs.misses%recheckMisses == 0):
		rs.nextHard = true
	default:
		wait, rs.nextHard = m.jitter(doubled(firstBackOff, rs.misses, lastBackOff)), false
		rs.misses++
		if (r.hard || r.obstacle != stillTrying) && !p.current.direct() {
			rs.obstacle = max(r.obstacle, missed)
		}
	}
	if m.self.id.Compare(p.id) > 0 {
		wait += higherIDDelay
	}
	rs.next = m.now + wait
}

// postpone follows a hard round for which a side had no turn. That side calls back
// as soon as it has one, so the other need not ask often.
func (m *machine) postpone(p *peer, r *round) {
	rs := &p.rounds
	rs.next, rs.nextHard = 0, true
	if r.busy {
		return
	}
	if r.called && r.plan.flows() == 0 {
		m.refundTurn(p)
	}
	if theirs := sideOf(r.theirs); theirs.budget < theirs.needs(r.ours) {
		rs.obstacle = max(rs.obstacle, overBudget)
	}
	rs.next = m.now + m.jitter(doubled(firstBackOff, rs.declines, entryLife/2))
	rs.declines++
}

func (m *machine) endRound(p *peer) {
	if r := p.rounds.running; r != nil {
		m.countRound(p, r)
		p.rounds.running, p.rounds.last = nil, r.id
		if r.survey != nil {
			r.survey.asks = nil // which ends it
		}
	}
	m.passTurn(p)
}

func (m *machine) onOffer(p *peer, stamp instant, offer *pb.PunchOffer) {
	rs := &p.rounds
	if stamp <= rs.lastOffer || offer.Round == rs.last || len(offer.Addresses) > maxCandidates {
		return
	}
	rs.lastOffer = stamp
	if theirs := sideOf(offer); theirs.measured() {
		rs.theirs = theirs
	}
	if r := rs.running; r == nil || r.id != offer.Round {
		crossed := r != nil && r.theirs == nil && m.self.id.Compare(p.id) < 0
		rs.roundsPaidAt = max(rs.roundsPaidAt, m.now-roundBurst*roundGap)
		if offer.Seen != pb.PunchOffer_PREPARING || crossed || rs.roundsPaidAt+roundGap > m.now {
			return
		}
		rs.roundsPaidAt += roundGap
		m.endRound(p)
		m.beginRound(p, offer.Round, offer.Hard)
	}
	rs.running.theirs = offer
	if offer.WantsAnswer {
		rs.running.resend, rs.running.owed = 0, true
	}
}

// located takes the addresses at which the servers see p.
func (m *machine) located(p *peer, addrs []netip.AddrPort) {
	if r := p.rounds.running; r != nil {
		r.located, r.seenAt = true, addrs
		m.wake(p)
	}
}
