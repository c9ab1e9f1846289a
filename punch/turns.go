package punch

import (
	"math"
	"time"
)

const (
	// While another peer lacks a direct path, one peer gets turnBurst hard rounds
	// and then one in each turnGap. That is longer than entryLife, so that the
	// router's table has room for the others in between.
	turnBurst = 6
	turnGap   = 100 * time.Second

	// Entries are set aside for a busy peer until it has missed or declined so often.
	// The declines take longer than entryLife, so its own router has had room by then.
	claimMisses   = 3
	claimDeclines = 6

	// A peer's load is its bytes, each of which counts half after loadHalfLife. Pings
	// and keep-alives stay below idleLoad.
	loadHalfLife = 10 * time.Second
	idleLoad     = 16 << 10
)

// A load is how much traffic a peer has lately had.
type load struct {
	bytes   float64
	counted uint64 // of flow.moved
	at      instant
}

func (p *peer) load(now instant) float64 {
	l, moved := &p.rounds.load, p.flow.moved.Load()
	l.bytes = l.bytes*math.Exp2(-float64(now-l.at)/float64(loadHalfLife)) + float64(moved-l.counted)
	l.counted, l.at = moved, now
	return l.bytes
}

// hasTurn reports whether a hard round with p may begin now. They run one at a time,
// since each moves the counter of a sequential NAT, and so that the busiest go first.
func (m *machine) hasTurn(p *peer) bool {
	if m.hardWith != nil || m.overdrawn(p) && m.rivals(p) > 0 {
		return false
	}
	if cost := m.cost(p); cost > 0 && (cost > m.hardEntries() || cost > m.entriesFor(p)) {
		p.rounds.obstacle = max(p.rounds.obstacle, overBudget)
		return false
	}
	return true
}

func (m *machine) overdrawn(p *peer) bool {
	q := m.quotas[p.id]
	return q != nil && q.turnsPaidAt-m.now > (turnBurst-1)*turnGap
}

func (m *machine) takeTurn(p *peer) {
	q := m.quotaOf(p)
	m.hardWith, q.turnsPaidAt = p, min(max(q.turnsPaidAt, m.now)+turnGap, m.now+turnBurst*turnGap)
}

func (m *machine) refundTurn(p *peer) { m.quotaOf(p).turnsPaidAt -= turnGap }

// passTurn ends p's turn, if it has one, and calls the busiest peer in the queue.
func (m *machine) passTurn(p *peer) {
	if m.hardWith != p {
		return
	}
	m.hardWith = nil
	var busiest *peer
	for _, other := range m.peers {
		ready := other.rounds.queued && m.wantsTurn(other) && !m.overdrawn(other) && m.cost(other) <= m.hardEntries()
		if ready && (busiest == nil || other.load(m.now) > busiest.load(m.now)) {
			busiest = other
		}
	}
	if busiest != nil {
		busiest.rounds.next = 0
		m.wake(busiest)
	}
}

// wantsTurn reports whether p is relayed, and a hard round might change that.
func (m *machine) wantsTurn(p *peer) bool {
	return p.current.proven() && !p.current.direct() && m.active(p) && !p.rounds.obstacle.lasting()
}

// rivals counts the other peers that want a turn.
func (m *machine) rivals(p *peer) (count int) {
	for _, other := range m.peers {
		if other != p && m.wantsTurn(other) && !hopeless(m.place.nat, other.rounds.theirs.mapping) {
			count++
		}
	}
	return count
}

// cost returns the entries without which a hard round with p is not worth beginning,
// as far as the two NATs are known. After a miss that is a round of full size.
func (m *machine) cost(p *peer) int {
	return side{mapping: m.place.nat, thrifty: p.rounds.misses == 0}.needs(p.rounds.theirs)
}

// hardEntries returns what is left of the router's table for hard rounds.
func (m *machine) hardEntries() int { return max(m.routerEntries.left(m.now)-easyReserve, 0) }

// entriesFor returns what p may spend, so that enough remains for far busier peers.
func (m *machine) entriesFor(p *peer) int {
	entries, busier := m.hardEntries(), 2*p.load(m.now)+idleLoad
	for _, other := range m.peers {
		rs := &other.rounds
		if m.wantsTurn(other) && other.load(m.now) > busier && rs.misses < claimMisses && rs.declines < claimDeclines {
			entries -= m.cost(other)
		}
	}
	return max(entries, 0)
}
