package node

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/gaissmai/bart"

	"tunneld/identity"
	"tunneld/internal/roster"
)

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// A subnet is a network that other members route.
type subnet struct {
	prefix  netip.Prefix
	via     identity.ID
	routers []identity.ID // via, and those on standby
	used    atomic.Bool   // a packet has gone to or from it since this was cleared
}

// A routeTable says which member leads to each address outside the session's
// ranges. It is never changed, only replaced.
type routeTable struct {
	subnets map[netip.Prefix]*subnet
	exit    identity.ID // zero unless one is chosen and approved

	// These two hold the same prefixes. None overlaps the session's ranges, so
	// that no router can speak for a member.
	byAddr bart.Table[*subnet]
	byPeer map[identity.ID][]netip.Prefix
}

// newRouteTable leaves out what self routes. A subnet goes by its preferred
// router if it has one, and otherwise by the one with the lowest address.
func newRouteTable(r *roster.Roster, self, exit identity.ID, preferred map[netip.Prefix]identity.ID) *routeTable {
	t := &routeTable{subnets: make(map[netip.Prefix]*subnet), byPeer: make(map[identity.ID][]netip.Prefix)}
	me, _ := r.Member(self)
	own := me.Routes().Prefixes
	for _, m := range routersOf(r) {
		routes := m.Routes()
		if m.ID == exit && routes.Exit {
			t.exit = exit
		}
		for _, p := range routes.Prefixes {
			if slices.Contains(own, p) {
				continue
			}
			s := t.subnets[p]
			if s == nil {
				s = &subnet{prefix: p, via: m.ID}
				t.subnets[p] = s
			}
			if s.routers = append(s.routers, m.ID); preferred[p] == m.ID {
				s.via = m.ID
			}
		}
	}
	for _, s := range t.subnets {
		t.insert(r, s)
	}
	if t.exit != (identity.ID{}) {
		for _, p := range everywhere {
			t.insert(r, &subnet{prefix: p, via: t.exit})
		}
	}
	for p, s := range t.byAddr.AllSorted() {
		t.byPeer[s.via] = append(t.byPeer[s.via], p)
	}
	return t
}

// routersOf returns the members with routes offered or approved, by address.
func routersOf(r *roster.Roster) (routers []roster.Member) {
	for m := range r.Members() {
		if !m.Offered.IsZero() || !m.Approved.IsZero() {
			routers = append(routers, m)
		}
	}
	slices.SortFunc(routers, func(a, b roster.Member) int { return a.IPv4.Compare(b.IPv4) })
	return routers
}

// insert lets the narrower subnet win where two are cut into the same piece.
func (t *routeTable) insert(r *roster.Roster, s *subnet) {
	hole := r.Range6()
	if s.prefix.Addr().Is4() {
		hole = r.Range4()
	}
	for _, piece := range without(s.prefix, hole) {
		if rival, ok := t.byAddr.Get(piece); !ok || rival.prefix.Bits() < s.prefix.Bits() {
			t.byAddr.Insert(piece, s)
		}
	}
}

// without returns the fewest prefixes that cover all of p but hole.
func without(p, hole netip.Prefix) (pieces []netip.Prefix) {
	if !p.Overlaps(hole) {
		return []netip.Prefix{p}
	}
	// At each step down towards the hole, keep the half that it is not in.
	for bit := p.Bits(); bit < hole.Bits(); bit++ {
		raw := hole.Addr().AsSlice()
		raw[bit/8] ^= 0x80 >> (bit % 8)
		other, _ := netip.AddrFromSlice(raw)
		pieces = append(pieces, netip.PrefixFrom(other, bit+1).Masked())
	}
	return pieces
}
