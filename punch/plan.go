package punch

import (
	"math/rand/v2"
	"net/netip"

	"tunneld/internal/wire/pb"
)

const (
	// fullWindow is how many ports ahead a sequential NAT is predicted. It is also
	// how many flows of other machines may get in between.
	fullWindow = 128
	// A random NAT opens spraySockets, and the other side tries up to
	// sprayPorts. They miss each other once in 500 times.
	spraySockets = 400
	sprayPorts   = 1000
	minSpray     = 250
	firstPort    = 1024
	// While other peers wait for the same router's table, a first try is smaller.
	// Its spray misses once in 20 times.
	leanWindow  = 16
	leanSockets = 200
)

// A side is what one node brings to a hard round.
type side struct {
	mapping
	budget  int
	noSpray bool
	thrifty bool // it can make do with a lean plan
	rivals  int  // the peers for whom it leaves some of the budget
}

// A plan is one side's part in a round: from each of its sockets, to each target.
type plan struct {
	sockets int
	targets []netip.AddrPort
	open    bool // send openers first
	probe   bool // the targets are few, so treat them as candidates
	passes  int  // or else ping them all so many times
}

func (pl plan) flows() int { return pl.sockets * len(pl.targets) }

// planHard returns our part, or what stands in the way. Both sides come to the
// same deadAt. first breaks the tie between two sequential NATs.
func planHard(ours, theirs side, first bool, rng *rand.Rand) (plan, obstacle) {
	switch {
	case ours.kind == pb.PunchOffer_NO_UDP:
		return plan{}, weHaveNoUDP
	case theirs.kind == pb.PunchOffer_NO_UDP:
		return plan{}, peerHasNoUDP
	case !ours.known() || !theirs.known():
		return plan{}, missed
	case ours.random() && theirs.random():
		return plan{}, bothRandom
	case hopeless(ours.mapping, theirs.mapping):
		return plan{}, neitherStable
	case (ours.noSpray || theirs.noSpray) && (!ours.stable() || !theirs.stable()):
		return plan{}, sprayOff
	case ours.budget < ours.needs(theirs) || theirs.budget < theirs.needs(ours):
		return plan{}, overBudget
	}
	one, window := []netip.AddrPort{theirs.addr}, ours.window()
	switch {
	case ours.random():
		return plan{sockets: ours.sockets(), targets: one, open: true}, stillTrying
	case theirs.random():
		return plan{sockets: 1, targets: theirs.guess(min(sprayPorts, ours.budget), rng), passes: 1}, stillTrying
	case theirs.stable():
		return plan{sockets: 1, targets: one, open: true, probe: true}, stillTrying
	case ours.stable():
		return plan{sockets: 1, targets: theirs.predict(2*window, 1), open: true, passes: 1}, stillTrying
	// Each new target moves our own port on as well. So one side walks twice as
	// fast, and the two meet however far others have pushed either counter.
	case first:
		return plan{sockets: 1, targets: theirs.predict(window, 2), open: true, passes: 4}, stillTrying
	}
	return plan{sockets: 1, targets: theirs.predict(2*window, 1), open: true, passes: 3}, stillTrying
}

func (m mapping) stable() bool { return m.kind == pb.PunchOffer_STABLE }
func (m mapping) random() bool { return m.kind == pb.PunchOffer_RANDOM }

func (m mapping) varies() bool   { return m.random() || m.kind == pb.PunchOffer_SEQUENTIAL }
func (m mapping) measured() bool { return m.stable() || m.varies() }

// hopeless reports whether no method gets through two NATs.
func hopeless(a, b mapping) bool { return a.random() && b.varies() || a.varies() && b.random() }

func (m mapping) known() bool {
	sequential := m.kind == pb.PunchOffer_SEQUENTIAL && m.step != 0 && max(m.step, -m.step) <= maxStride
	return m.addr.IsValid() && (m.stable() || m.random() || sequential)
}

// needs returns the fewest entries that s must spend to meet other, or 0 if no way is known.
func (s side) needs(other side) int {
	lean := s.thrifty && other.thrifty
	switch {
	case !s.measured() || !other.measured() || hopeless(s.mapping, other.mapping):
		return 0
	case s.random() && lean:
		return leanSockets
	case s.random():
		return spraySockets
	case other.random():
		return minSpray
	case other.stable():
		return 1
	case lean:
		return 2 * leanWindow
	}
	return 2 * fullWindow
}

// sockets returns how many a random NAT opens: its share of the budget, within bounds.
func (s side) sockets() int { return min(max(s.budget/(1+s.rivals), leanSockets), spraySockets) }

func (s side) window() int {
	if s.rivals > 0 {
		return leanWindow
	}
	return min(s.budget/2, fullWindow)
}

// predict returns count of the ports that a sequential NAT will hand out next,
// taking every stride-th.
func (m mapping) predict(count, stride int) (targets []netip.AddrPort) {
	for i := range count {
		if port := int(m.addr.Port()) + m.step*(1+i*stride); port >= firstPort && port < 1<<16 {
			targets = append(targets, netip.AddrPortFrom(m.addr.Addr(), uint16(port)))
		}
	}
	return targets
}

// guess returns count different ports at random.
func (m mapping) guess(count int, rng *rand.Rand) (targets []netip.AddrPort) {
	taken := make(map[uint16]bool, count)
	for len(targets) < count {
		if port := uint16(firstPort + rng.IntN(1<<16-firstPort)); !taken[port] {
			taken[port] = true
			targets = append(targets, netip.AddrPortFrom(m.addr.Addr(), port))
		}
	}
	return targets
}
