package punch

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
)

const (
	// maxOffered is how many addresses one peer may have us try in entryLife.
	// Nothing shows that they are its own.
	maxOffered = 8 * maxCandidates

	// While another peer lacks a direct path, one peer gets turnBurst hard rounds
	// and then one in each turnGap. That is longer than entryLife, so that the
	// router's table has room for the others in between.
	turnBurst = 6
	turnGap   = 100 * time.Second
)

// An account is what a peer has lately cost us. It outlives the peer's other
// state, which the peer can have dropped by saying goodbye.
type account struct {
	offered ledger
	rested  instant // when its hard rounds are paid off
}

func (m *machine) accountOf(p *peer) *account {
	if m.accounts[p.id] == nil {
		maps.DeleteFunc(m.accounts, func(_ identity.ID, a *account) bool {
			return a.rested <= m.now && a.offered.spent(m.now) == 0
		})
		m.accounts[p.id] = new(account)
	}
	return m.accounts[p.id]
}

// mayOffer charges p for count addresses, unless that is more than it has left.
func (m *machine) mayOffer(p *peer, count int) bool {
	if count == 0 {
		return true
	}
	offered := &m.accountOf(p).offered
	if offered.spent(m.now)+count > maxOffered {
		return false
	}
	offered.spend(m.now, count)
	return true
}

// greet is want, for addresses that p may have named itself.
func (m *machine) greet(p *peer, addrs []netip.AddrPort) {
	if !m.mayOffer(p, min(len(addrs), maxCandidates)) {
		addrs = slices.DeleteFunc(slices.Clone(addrs), func(addr netip.AddrPort) bool {
			pa := p.find(route{hop: hop{mainSocket, addr}})
			return pa == nil || pa.replied == 0
		})
	}
	m.want(p, addrs...)
}

// hasTurn reports whether a hard round with p may begin now.
func (m *machine) hasTurn(p *peer) bool {
	return m.hardWith == nil && (m.accountOf(p).rested-m.now <= (turnBurst-1)*turnGap || !m.hasRival(p))
}

func (m *machine) hasRival(p *peer) bool {
	for _, other := range m.peers {
		if other != p && other.current.proven() && !other.current.direct() {
			return true
		}
	}
	return false
}

func (m *machine) takeTurn(p *peer) {
	a := m.accountOf(p)
	m.hardWith, a.rested = p, min(max(a.rested, m.now)+turnGap, m.now+turnBurst*turnGap)
}
