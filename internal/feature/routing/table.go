package routing

import (
	"maps"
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
	via     identity.ID // nobody if it is pinned to a member that does not lead there
	pinned  bool        // by `routes use`
	routers []way       // via's, and those on standby: its own routers, then those of ever wider subnets
	used    atomic.Bool // a packet has gone to or from it since this was cleared

	// noNAT are its own routers that translate nothing. They are interchangeable: any may bring
	// its packets, and caller is the last that did so while another was in use.
	noNAT  []identity.ID
	caller atomic.Pointer[identity.ID]
}

// router returns the one to send by. That is the way by which the LAN's packets come, so
// that one router sees both halves of a flow.
func (s *subnet) router() identity.ID {
	if caller := s.caller.Load(); caller != nil {
		return *caller
	}
	return s.via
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
	// The kernel sends these into the tunnel: pinned ones even from the machine's own networks.
	routed, pinned []netip.Prefix

	// These two hold the same prefixes. None overlaps the session's ranges, so
	// that no router can speak for a member.
	byAddr bart.Table[*subnet]
	byPeer map[identity.ID][]netip.Prefix
}

// newRouteTable leaves out what self routes or ignores. Unless a subnet is pinned, it goes by
// its preferred router if it has one, and otherwise by the one with the lowest address.
func newRouteTable(r *roster.Roster, self, exit identity.ID, chosen choices, preferred map[netip.Prefix]identity.ID) *routeTable {
	t := &routeTable{subnets: make(map[netip.Prefix]*subnet), byPeer: make(map[identity.ID][]netip.Prefix)}
	me, _ := r.Member(self)
	own := r.Routes(me).Prefixes
	for _, m := range r.Routers() {
		routes := r.Routes(m)
		if m.ID == exit && routes.Exit {
			t.exit = exit
		}
		for _, p := range routes.Prefixes {
			if _, ignored := chosen.ignoring(p); ignored || slices.Contains(own, p) {
				continue
			}
			s := t.subnets[p]
			if s == nil {
				s = &subnet{prefix: p, via: m.ID}
				t.subnets[p] = s
			}
			s.routers = append(s.routers, way{m.ID, p})
			if slices.Contains(routes.NoNAT, p) {
				s.noNAT = append(s.noNAT, m.ID)
			}
		}
	}
	for _, s := range t.subnets {
		t.addWiderRouters(s)
		if router, ok := preferred[s.prefix]; ok && s.wayBy(router) != (way{}) {
			s.via = router
		}
	}
	for p, router := range chosen {
		if router != nobody && !slices.Contains(own, p) {
			t.subnets[p] = pin(r, p, router)
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(t.subnets), netip.Prefix.Compare) {
		t.add(r, t.subnets[p], chosen.ignoredIn(p), own)
	}
	if t.exit != (identity.ID{}) {
		for _, p := range everywhere {
			t.insert(r, p, &subnet{prefix: p, via: t.exit})
		}
	}
	for p, s := range t.byAddr.AllSorted() {
		t.byPeer[s.via] = append(t.byPeer[s.via], p)
	}
	return t
}

// pin returns a subnet that has no standby. If router does not lead there, nothing does: the
// next best would be some other LAN with the same addresses.
func pin(r *roster.Roster, p netip.Prefix, router identity.ID) *subnet {
	m, _ := r.Member(router)
	if offered := around(r.Routes(m).Prefixes, p); offered.IsValid() {
		return &subnet{prefix: p, via: router, pinned: true, routers: []way{{router, offered}}}
	}
	return &subnet{prefix: p, pinned: true}
}

// add routes all of s but its ignored parts. A pinned one also spares the subnets
// in it that this machine routes, which the main table would otherwise have kept.
func (t *routeTable) add(r *roster.Roster, s *subnet, ignored, own []netip.Prefix) {
	holes, list := ignored, &t.routed
	if s.pinned {
		holes, list = slices.Concat(ignored, own), &t.pinned
	}
	parts := []netip.Prefix{s.prefix}
	for _, hole := range holes {
		if !covers(s.prefix, hole) {
			continue
		}
		var left []netip.Prefix
		for _, part := range parts {
			left = append(left, without(part, hole)...)
		}
		parts = left
	}
	slices.SortFunc(parts, netip.Prefix.Compare)
	for _, part := range parts {
		t.insert(r, part, s)
	}
	*list = append(*list, parts...)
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
func (t *routeTable) insert(r *roster.Roster, part netip.Prefix, s *subnet) {
	hole := r.Range6()
	if s.prefix.Addr().Is4() {
		hole = r.Range4()
	}
	for _, piece := range without(part, hole) {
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
