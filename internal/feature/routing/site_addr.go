package routing

import (
	"net/netip"

	"tunneld/internal/session/roster"
)

// RoutesSite reports whether this machine is approved, by r, for a subnet without NAT.
func (rt *Service) RoutesSite(r *roster.Roster) bool { return len(rt.served(r).NoNAT) > 0 }

// SiteAddr returns the address by which members know a machine in such a subnet.
func (rt *Service) SiteAddr(onLAN netip.Addr) (netip.Addr, bool) {
	mapped := rt.offered.Load().mapped
	for _, site := range rt.served(rt.Roster.Current()).NoNAT {
		lan, ok := mapped[site]
		if !ok {
			lan = site
		}
		if !lan.Contains(onLAN) {
			continue
		}
		raw, from, to := onLAN.AsSlice(), lan.Addr().AsSlice(), site.Addr().AsSlice()
		for i := range raw {
			raw[i] ^= from[i] ^ to[i] // one prefix out, and the other in
		}
		return netip.AddrFromSlice(raw)
	}
	return netip.Addr{}, false
}
