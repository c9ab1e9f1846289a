package routing

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// A Router says which peer owns an address, without locking or allocating for
// a packet.
type Router struct {
	roster ledger.View
	self   identity.ID
	owners *roster.Owners
	beyond atomic.Pointer[routeTable] // subnets and the exit node
	// contested is notified when a subnet that has a standby router comes into use.
	contested task.Signal
}

// NewRouter returns a Router that knows nobody until a Service is started with it.
func NewRouter(v ledger.View) *Router {
	rt := &Router{roster: v, self: v.Self(), owners: roster.NewOwners(v.Current()), contested: task.NewSignal()}
	rt.beyond.Store(new(routeTable))
	return rt
}

// Route implements [mux.Router].
func (rt *Router) Route(dst netip.Addr) (identity.ID, bool) {
	if owner, ok := rt.owners.Of(dst); ok {
		return owner, owner != rt.self
	}
	s, ok := rt.beyond.Load().byAddr.Lookup(dst)
	if !ok {
		return identity.ID{}, false
	}
	rt.use(s)
	via := s.router()
	return via, via != nobody
}

func (rt *Router) use(s *subnet) {
	if len(s.routers) > 1 && !s.used.Load() {
		s.used.Store(true)
		rt.contested.Notify()
	}
}

// Accepts lets each router of a subnet without NAT send from it. The tunnel asks when Route names another.
func (rt *Router) Accepts(peer identity.ID, src netip.Addr) bool {
	s, ok := rt.beyond.Load().byAddr.Lookup(src)
	if !ok {
		return false
	}
	i := slices.Index(s.noNAT, peer)
	if i < 0 || !rt.roster.Current().Active(peer, time.Now()) {
		return false
	}
	s.caller.Store(&s.noNAT[i])
	rt.use(s)
	return true
}

// Prefixes implements [mux.Router].
func (rt *Router) Prefixes(peer identity.ID) []netip.Prefix {
	m, ok := rt.roster.Current().Member(peer)
	if !ok {
		return nil
	}
	own := hostPrefixes(m)
	for _, guest := range rt.roster.Current().Guests(peer) {
		own = append(own, hostPrefixes(guest)...)
	}
	return append(own, rt.beyond.Load().byPeer[peer]...)
}

// Branched implements [mux.Router].
func (rt *Router) Branched(dst netip.Addr) bool { return rt.owners.IsGuest(dst) }

func hostPrefixes(m roster.Member) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(m.IPv4, m.IPv4.BitLen()), netip.PrefixFrom(m.IPv6, m.IPv6.BitLen())}
}
