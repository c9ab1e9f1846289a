package routing

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/base/netmap"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

// A site is a subnet that is offered without NAT.

// maxOldNamed is how many old members a finding lists.
const maxOldNamed = 8

// RoutesSite reports whether this machine is approved, by r, for a subnet without NAT.
func (rt *Service) RoutesSite(r *roster.Roster) bool { return len(rt.served(r).NoNAT) > 0 }

// SiteAddr returns the address by which members know a machine in such a subnet.
func (rt *Service) SiteAddr(onLAN netip.Addr) (netip.Addr, bool) {
	for _, site := range rt.served(rt.Roster.Current()).NoNAT {
		if lan := rt.offered.Load().real(site); lan.Contains(onLAN) {
			return netmap.Move(onLAN, site), true
		}
	}
	return netip.Addr{}, false
}

// lans returns the served subnets as the firewall needs them.
func (o offer) lans(served roster.Routes) (subnets []firewall.Subnet) {
	for _, p := range served.Prefixes {
		subnets = append(subnets, firewall.Subnet{Prefix: o.real(p), NoNAT: slices.Contains(served.NoNAT, p)})
	}
	return subnets
}

// returnRoutes lists what the gateway of one of this machine's sites must send here: the
// session's range, and the subnets that others route.
func (rt *Service) returnRoutes(r *roster.Roster, site netip.Prefix) (routes []api.StaticRoute) {
	lan := rt.offered.Load().real(site)
	via := rt.addressOn(lan)
	subnets := slices.SortedFunc(maps.Keys(rt.Router.beyond.Load().subnets), netip.Prefix.Compare)
	for _, p := range slices.Concat(r.Ranges(), subnets) {
		if p.Addr().Is4() == lan.Addr().Is4() && p != lan {
			routes = append(routes, api.StaticRoute{To: p, Via: via})
		}
	}
	return routes
}

// addressOn returns the zero Addr if this machine has none in lan.
func (rt *Service) addressOn(lan netip.Prefix) netip.Addr {
	for _, own := range rt.Network.Addrs() {
		if own.Overlaps(lan) {
			return own.Addr()
		}
	}
	return netip.Addr{}
}

// checkSites finds the members that keep this machine's sites from working in full.
func (rt *Service) checkSites(r *roster.Roster) (findings []doctor.Finding) {
	sites := rt.served(r).NoNAT
	if len(sites) == 0 {
		return nil
	}
	for _, m := range r.Routers() {
		routes := r.Routes(m)
		for _, p := range sites {
			if m.ID != rt.Roster.Self() && slices.Contains(routes.Prefixes, p) && !slices.Contains(routes.NoNAT, p) {
				findings = append(findings, doctor.Warn(doctor.TopicRoutes, fmt.Sprintf("Offer it with --no-nat on %s too.", m.Name),
					"%s routes %s with NAT and this machine without, so connections are cut whenever it moves between them.", m.Name, p))
			}
		}
	}
	if old := authority.OldMembers(r, rt.Roster.Self()); len(old) > 0 {
		if more := len(old) - maxOldNamed; more > 0 {
			old = append(old[:maxOldNamed], fmt.Sprintf("and %d more that `tunneld level` lists", more))
		}
		findings = append(findings, doctor.Warn(doctor.TopicRoutes, "Upgrade tunneld on them.",
			"These members are too old to take connections from a subnet without NAT: %s.", strings.Join(old, ", ")))
	}
	return findings
}
