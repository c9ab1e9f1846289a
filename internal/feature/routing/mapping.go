package routing

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/base/netmap"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
)

// real returns the LAN that an offered subnet stands for.
func (o offer) real(subnet netip.Prefix) netip.Prefix {
	if lan, ok := o.Mapped[subnet]; ok {
		return lan
	}
	return subnet
}

// shown returns the offered subnet that stands for a LAN.
func (o offer) shown(lan netip.Prefix) (netip.Prefix, bool) {
	i := slices.IndexFunc(o.Prefixes, func(p netip.Prefix) bool { return o.real(p) == lan })
	if i < 0 {
		return lan, false
	}
	return o.Prefixes[i], true
}

// checkMapping says why lan cannot be offered as shown, if it cannot.
func checkMapping(r *roster.Roster, lan, shown netip.Prefix) error {
	if _, err := api.ParseDestination(shown.String()); err != nil {
		return fmt.Errorf("--as: %w", err)
	}
	switch {
	case lan.Addr().Is4() != shown.Addr().Is4():
		return fmt.Errorf("%s and %s are of different IP versions; --as maps IPv4 to IPv4, and IPv6 to IPv6", lan, shown)
	case lan.Bits() != shown.Bits():
		return fmt.Errorf("%s and %s differ in length, so they cannot be mapped one to one; give --as a /%d", lan, shown, lan.Bits())
	case lan == shown:
		return fmt.Errorf("%s is the subnet itself; give --as another prefix, or leave it out", shown)
	}
	for _, members := range r.Ranges() {
		if shown.Overlaps(members) {
			return fmt.Errorf("%s overlaps the session's own range, %s; give --as another prefix", shown, members)
		}
	}
	return checkDistinct(r, lan)
}

// checkDistinct refuses a LAN whose own addresses are to enter the tunnel, or be mapped, if some are members'.
func checkDistinct(r *roster.Roster, lan netip.Prefix) error {
	for _, members := range r.Ranges() {
		if lan.Overlaps(members) {
			return fmt.Errorf("%s overlaps the session's own range, %s, so its machines could not be told from members; renumber it, or offer a part that does not", lan, members)
		}
	}
	return nil
}

// checkApart refuses an offer in which a mapped address would have two meanings, or two names.
func (o offer) checkApart() error {
	for _, shown := range o.Prefixes {
		lan, mapped := o.Mapped[shown]
		for _, other := range o.Prefixes {
			if mapped && other != shown && (other.Overlaps(shown) || o.real(other).Overlaps(lan)) {
				return fmt.Errorf("this machine cannot offer both %s and %s, which overlap; withdraw one first", o.describe(shown), o.describe(other))
			}
		}
	}
	return nil
}

func (o offer) describe(subnet netip.Prefix) string {
	if lan, ok := o.Mapped[subnet]; ok {
		return fmt.Sprintf("%s as %s", lan, subnet)
	}
	return subnet.String()
}

// mappings returns those of the given subnets.
func (o offer) mappings(subnets []netip.Prefix) (list []firewall.Mapping) {
	for _, shown := range slices.SortedFunc(maps.Keys(o.Mapped), netip.Prefix.Compare) {
		if slices.Contains(subnets, shown) {
			list = append(list, firewall.Mapping{Shown: shown, Real: o.Mapped[shown]})
		}
	}
	return list
}

// DialLAN connects by the machine's own network, to the real address if to is in a subnet that it maps.
func (rt *Service) DialLAN(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	addr := to.Addr()
	for shown, lan := range rt.offered.Load().Mapped {
		if shown.Contains(to.Addr()) {
			addr = netmap.Move(to.Addr(), lan)
		}
	}
	return rt.DialOutside(ctx, network, netip.AddrPortFrom(addr, to.Port()))
}

// lanReaches tells how the machine gets to the LAN of each subnet that it offers.
func (rt *Service) lanReaches(subnets []netip.Prefix) (map[netip.Prefix]lans.Reach, error) {
	o := rt.offered.Load()
	var networks []netip.Prefix
	for _, p := range subnets {
		networks = append(networks, o.real(p))
	}
	found, err := rt.Kernel.Reaches(networks)
	reaches := make(map[netip.Prefix]lans.Reach, len(subnets))
	for _, p := range subnets {
		reaches[p] = found[o.real(p)]
	}
	return reaches, err
}
