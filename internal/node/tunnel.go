package node

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/roster"
	"tunneld/mux"
)

// A tunnel is the way of IP packets: the interface and the packets streams.
type tunnel struct {
	device  wgtun.Device // the packets' to close
	router  *router
	packets *mux.Tunnel
}

func newTunnel(c *core, m *mux.Mux, filter mux.Filter) (*tunnel, error) {
	r := c.ledger.current()
	self, _ := r.Member(c.self)
	device, err := c.OpenDevice([]netip.Prefix{
		netip.PrefixFrom(self.IPv4, r.Range4().Bits()),
		netip.PrefixFrom(self.IPv6, r.Range6().Bits()),
	}, c.MTU)
	if err != nil {
		return nil, err
	}
	router := &router{core: c, contested: newBell()}
	router.beyond.Store(new(routeTable))
	router.load(r)
	packets, err := mux.NewTunnel(m, mux.TunnelConfig{Device: device, Router: router, Filter: filter})
	if err != nil {
		return nil, fmt.Errorf("cannot start the tunnel: %w", err)
	}
	return &tunnel{device, router, packets}, nil
}

func (t *tunnel) follow(_, r *roster.Roster) {
	t.router.load(r)
	t.packets.Refresh()
}

func (t *tunnel) close() error { return t.packets.Close() }

// A router says which peer owns an address, without locking or allocating for
// a packet.
type router struct {
	*core
	owners atomic.Pointer[roster.Owners]
	beyond atomic.Pointer[routeTable] // subnets and the exit node
	// contested rings when a subnet that has a standby router comes into use.
	contested bell
}

func (rt *router) load(r *roster.Roster) { rt.owners.Store(r.Owners()) }

func (rt *router) Route(dst netip.Addr) (identity.ID, bool) {
	if owner, ok := rt.owners.Load().Of(dst); ok {
		return owner, owner != rt.self
	}
	s, ok := rt.beyond.Load().byAddr.Lookup(dst)
	if !ok {
		return identity.ID{}, false
	}
	if len(s.routers) > 1 && !s.used.Load() {
		s.used.Store(true)
		rt.contested.ring()
	}
	return s.via, true
}

func (rt *router) Prefixes(peer identity.ID) []netip.Prefix {
	m, ok := rt.ledger.current().Member(peer)
	if !ok {
		return nil
	}
	own := hostPrefixes(m)
	for _, guest := range rt.owners.Load().Guests(peer) {
		own = append(own, hostPrefixes(guest)...)
	}
	return append(own, rt.beyond.Load().byPeer[peer]...)
}

func (rt *router) Branched(dst netip.Addr) bool { return rt.owners.Load().IsGuest(dst) }

func hostPrefixes(m roster.Member) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(m.IPv4, m.IPv4.BitLen()), netip.PrefixFrom(m.IPv6, m.IPv6.BitLen())}
}
