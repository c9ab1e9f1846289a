package node

import (
	"fmt"
	"net/netip"

	"tunneld/identity"
	"tunneld/internal/roster"
	"tunneld/mux"
	"tunneld/policy"
)

// A tunnel is the way of IP packets: the interface, the filter, and the
// packets streams.
type tunnel struct {
	filter  *policy.Filter
	packets *mux.Tunnel
}

func newTunnel(c *core, m *mux.Mux) (*tunnel, error) {
	r := c.ledger.current()
	self, _ := r.Member(c.self)
	device, err := c.OpenDevice([]netip.Prefix{
		netip.PrefixFrom(self.IPv4, r.Range4().Bits()),
		netip.PrefixFrom(self.IPv6, r.Range6().Bits()),
	}, c.MTU)
	if err != nil {
		return nil, err
	}
	filter := policy.NewFilter(c.self)
	packets, err := mux.NewTunnel(m, mux.TunnelConfig{Device: device, Router: router{c}, Filter: filter})
	if err != nil {
		return nil, fmt.Errorf("cannot start the tunnel: %w", err)
	}
	return &tunnel{filter, packets}, nil
}

func (t *tunnel) follow(_, r *roster.Roster) {
	t.filter.SetMembers(func(yield func(policy.Member) bool) {
		for m := range r.Members() {
			if !yield(policy.Member{ID: m.ID, IPv4: m.IPv4, IPv6: m.IPv6}) {
				return
			}
		}
	})
	t.packets.Refresh()
}

func (t *tunnel) close() error { return t.packets.Close() }

// A router answers from the current roster, without locking or allocating
// for a packet.
type router struct{ *core }

func (r router) Route(dst netip.Addr) (identity.ID, bool) {
	m, ok := r.ledger.current().ByAddr(dst)
	return m.ID, ok && m.ID != r.self
}

func (r router) Prefixes(peer identity.ID) []netip.Prefix {
	m, ok := r.ledger.current().Member(peer)
	if !ok {
		return nil
	}
	return []netip.Prefix{netip.PrefixFrom(m.IPv4, m.IPv4.BitLen()), netip.PrefixFrom(m.IPv6, m.IPv6.BitLen())}
}
