package routing

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/gaissmai/bart"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// A subnet is a network that other members route.
type subnet struct {
	prefix  netip.Prefix
	via     identity.ID
	routers []way       // via's, and those on standby: its own routers, then those of ever wider subnets
	used    atomic.Bool // a packet has gone to or from it since this was cleared
}

// A way is a router, and the approved subnet by which it leads somewhere.
type way struct {
	router identity.ID
	subnet netip.Prefix
}

// wayBy returns the zero way if router does not lead to s.
func (s *subnet) wayBy(router identity.ID) way {
	if i := slices.IndexFunc(s.routers, func(w way) bool { return w.router == router }); i >= 0 {
		return s.routers[i]
	}
	return way{}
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
	for _, m := range r.Routers() {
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
			s.routers = append(s.routers, way{m.ID, p})
		}
	}
	for _, s := range t.subnets {
		t.addWiderRouters(s)
		if router, ok := preferred[s.prefix]; ok && s.wayBy(router) != (way{}) {
			s.via = router
		}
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

func (t *routeTable) addWiderRouters(s *subnet) {
	for bits := s.prefix.Bits() - 1; bits > 0; bits-- {
		wider := t.subnets[netip.PrefixFrom(s.prefix.Addr(), bits).Masked()]
		if wider == nil {
			continue
		}
		for _, w := range wider.routers {
			if w.subnet == wider.prefix && s.wayBy(w.router) == (way{}) {
				s.routers = append(s.routers, w)
			}
		}
	}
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
