package punch

import (
	"maps"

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
