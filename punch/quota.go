package punch

import (
	"maps"
	"time"

	"tunneld/identity"
)

const (
	// maxOffered is how many addresses one peer may have us try in entryLife.
	// Nothing shows that they are its own.
	maxOffered = 8 * maxCandidates
	// They are paid for in Pings. Once singlePingAfter are spent, an address that is named
	// again gets one, so that a long outage leaves enough for the address that ends it.
	maxOfferedPings = maxOffered * probeTries
	singlePingAfter = maxOfferedPings / 4

	// While another peer lacks a direct path, one peer gets turnBurst hard rounds
	// and then one in each turnGap. That is longer than entryLife, so that the
	// router's table has room for the others in between.
	turnBurst = 6
	turnGap   = 100 * time.Second
)

// A quota is what a peer has lately cost us. It outlives the peer's other
// state, which the peer can have dropped by saying goodbye.
type quota struct {
	offered     budget  // in Pings
	turnsPaidAt instant // when its hard rounds are paid off
}

func (m *machine) quotaOf(p *peer) *quota {
	if m.quotas[p.id] == nil {
		maps.DeleteFunc(m.quotas, func(_ identity.ID, a *quota) bool {
			return a.turnsPaidAt <= m.now && a.offered.spent(m.now) == 0
		})
		m.quotas[p.id] = new(quota)
	}
	return m.quotas[p.id]
}

// mayOffer charges p for count addresses, unless that is more than it has left.
func (m *machine) mayOffer(p *peer, count int) bool { return m.mayPing(p, count*probeTries) }

func (m *machine) mayPing(p *peer, pings int) bool {
	if pings == 0 {
		return true
	}
	offered := &m.quotaOf(p).offered
	if offered.spent(m.now)+pings > maxOfferedPings {
		return false
	}
	offered.spend(m.now, pings)
	return true
}

// hasTurn reports whether a hard round with p may begin now.
func (m *machine) hasTurn(p *peer) bool {
	return m.hardWith == nil && (m.quotaOf(p).turnsPaidAt-m.now <= (turnBurst-1)*turnGap || !m.otherNeedsTurn(p))
}

func (m *machine) otherNeedsTurn(p *peer) bool {
	for _, other := range m.peers {
		if other != p && other.current.proven() && !other.current.direct() {
			return true
		}
	}
	return false
}

func (m *machine) takeTurn(p *peer) {
	a := m.quotaOf(p)
	m.hardWith, a.turnsPaidAt = p, min(max(a.turnsPaidAt, m.now)+turnGap, m.now+turnBurst*turnGap)
}
