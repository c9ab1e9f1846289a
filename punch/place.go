package punch

import (
	"net/netip"
	"slices"
	"time"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire/pb"
)

const (
	maxCandidates = 16
	traceHops     = 8
	// traceWait is how long openers wait for a trace before they guess.
	traceWait = 400 * time.Millisecond
)

// place is what the node knows of where it stands in the network.
type place struct {
	local  []netip.AddrPort // the main socket on each interface
	mapped netip.AddrPort   // what the router has agreed to forward

	tracedFrom netip.Addr // our public address when the trace began
	traceEnds  instant
	ttl        int // reaches past our own NATs and no farther; 0 if unknown

	nat      mapping // as last surveyed; its address is of no use
	surveyed bool    // or under way
}

// networkChanged takes news of the machine's links, addresses or routes.
func (m *machine) networkChanged(local []netip.AddrPort) {
	moved := !slices.Equal(local, m.place.local)
	m.place.local = local
	for _, s := range m.servers {
		s.hurry(moved)
	}
	for _, p := range m.peers {
		// If its address is now ours, our own data would come back and pass for its.
		if p.current.direct() && slices.Contains(local, p.current.addr) {
			m.fail(p)
		}
		if m.active(p) {
			m.searchAfresh(p)
			m.doubt(p, patienceAfterMove)
		}
	}
	if moved {
		m.place.tracedFrom = netip.Addr{}
		m.candidatesChanged()
	}
}

// setMapped takes the address that the router forwards to the main socket.
func (m *machine) setMapped(addr netip.AddrPort) {
	if addr != m.place.mapped {
		m.place.mapped = addr
		m.candidatesChanged()
	}
}

func (m *machine) candidatesChanged() {
	for _, p := range m.peers {
		m.wake(p)
		p.rounds.startOver()
	}
}

// udpReturned takes the news that UDP works again, at an address that it has had. A
// server that is only behind brings that news often, so it disturbs no more than it must.
func (m *machine) udpReturned(at netip.AddrPort) {
	for _, p := range m.peers {
		switch rs := &p.rounds; {
		case p.goesDirect():
		case rs.running != nil && !rs.running.firing() && slices.Contains(rs.running.addrs, at):
			rs.misses, rs.obstacle = 0, stillTrying
		default:
			m.wake(p)
			rs.startOver()
		}
	}
}

// candidates returns the addresses at which the main socket may be reached.
func (m *machine) candidates() []netip.AddrPort {
	all := []netip.AddrPort{m.place.mapped}
	for _, s := range m.servers {
		for _, l := range s.lines {
			if !l.stream && m.now-l.answered < 2*heartbeat {
				all = append(all, l.observed)
			}
		}
	}
	var found []netip.AddrPort
	for _, addr := range append(all, m.place.local...) {
		if m.plausible(addr) && !slices.Contains(found, addr) && len(found) < maxCandidates {
			found = append(found, addr)
		}
	}
	return found
}

// plausible reports whether addr could be another machine's, outside the tunnel.
func (m *machine) plausible(addr netip.AddrPort) bool {
	return addr.Addr().IsGlobalUnicast() && addr.Port() != 0 && !m.self.tunneled(addr.Addr())
}

// sawSelf takes the address that the server at from sees us at.
func (m *machine) sawSelf(observed, from netip.AddrPort) {
	ours := func(local netip.AddrPort) bool { return local.Addr() == observed.Addr() }
	switch {
	case !publicIPv4(observed) || observed.Addr() == m.place.tracedFrom:
	case slices.ContainsFunc(m.place.local, ours):
		m.place.nat, m.place.surveyed = mapping{kind: pb.PunchOffer_STABLE}, true
	default:
		m.place.tracedFrom, m.place.traceEnds, m.place.ttl = observed.Addr(), m.now+traceWait, 0
		m.place.nat, m.place.surveyed = mapping{}, false
		m.routerEntries.spend(m.now, traceHops)
		m.emit(trace{from})
	}
}

// learnNAT surveys the NAT, once on each network.
func (m *machine) learnNAT() {
	if m.place.surveyed {
		return
	}
	if l := m.surveyLine(); l != nil {
		m.place.surveyed = true
		var s *survey
		s = m.startSurvey(l, func() { m.closeSurvey(s) })
	}
}

// traced takes the routers on the way out. The first public one that is not our
// own NAT is where an opener should die.
func (m *machine) traced(routers []netip.Addr) {
	beyond := func(router netip.Addr) bool { return underlay.Public(router) && router != m.place.tracedFrom }
	if i := slices.IndexFunc(routers, beyond); i >= 0 {
		m.place.ttl = max(i+1, 2)
	}
	m.place.traceEnds = 0
	for _, p := range m.peers {
		m.wake(p)
	}
}

// openerTTL returns the TTL for openers after so many misses. A router may hide
// from a trace, or a NAT stand behind a public hop, so misses try others.
func (m *machine) openerTTL(misses int) int {
	if m.place.ttl > 0 {
		return m.place.ttl + [...]int{0, 0, 1, 0, 2}[misses%5]
	}
	return [...]int{2, 3, 4, 6}[misses%4]
}
