package lans

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/underlay"
)

const (
	// pinMetric tells our routes for single addresses from others in the main table.
	pinMetric = 6107
	// rangePriority puts our rule before those of strongSwan (220) and Tailscale (5270).
	rangePriority = 61
)

// Defend keeps c's members in iface, and the machine's gateways out of it. It
// changes nothing unless another route takes part of a range, and with no Others it
// undoes all that it did for them, in whichever process.
func Defend(iface string, c Claim) (Overlap, error) {
	d := routeKeeper{Claim: c, pins: make(map[netip.Addr]int), Overlap: Overlap{Lost: make(map[netip.Addr]Rival)}}
	routes, err := listRoutes()
	if err != nil {
		return Overlap{}, err
	}
	if c.Others != nil {
		link, err := netlink.LinkByName(iface)
		if err != nil {
			return Overlap{}, fmt.Errorf("look for interface %s: %w", iface, err)
		}
		d.tunnel = link.Attrs().Index
		d.plan(routes)
	}
	err = errors.Join(d.setPins(routes), d.setRules())
	d.verify()
	return d.Overlap, err
}

type routeKeeper struct {
	Claim
	Overlap
	tunnel  int
	pins    map[netip.Addr]int // to the index of a link
	routed  []netip.Prefix     // ranges that the tunnel has a route for
	shadows []netip.Prefix     // parts of the ranges that a table other than the main one has a route for
}

func contains(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (d *routeKeeper) inRange(addr netip.Addr) bool { return contains(d.Ranges, addr) }

func (d *routeKeeper) isPin(r route) bool {
	return r.Table == unix.RT_TABLE_MAIN && r.Priority == pinMetric && r.to.IsSingleIP() && d.inRange(r.to.Addr())
}

func (d *routeKeeper) plan(routes []route) {
	rivals, gateways := make(map[netip.Addr]Rival), make(map[netip.Addr]int)
	for _, r := range routes {
		d.noteShadow(r)
		switch {
		case r.LinkIndex == d.tunnel || d.isPin(r):
		case r.isDefault():
			if d.inRange(r.gateway()) {
				rivals[r.gateway()], gateways[r.gateway()] = Gateway, r.LinkIndex
			}
		case r.Type == unix.RTN_LOCAL && r.to.IsSingleIP():
			if d.inRange(r.to.Addr()) {
				rivals[r.to.Addr()] = OwnAddress
			}
		case r.Type == unix.RTN_UNICAST:
			d.note(r)
		}
	}
	for _, networks := range []*[]netip.Prefix{&d.Within, &d.Around} {
		slices.SortFunc(*networks, netip.Prefix.Compare)
		*networks = slices.Compact(*networks)
	}
	for gateway, link := range gateways {
		if !slices.ContainsFunc(d.Within, func(p netip.Prefix) bool { return p.Contains(gateway) && !slices.Contains(d.Ranges, p) }) {
			d.pins[gateway] = link // or the range's route would take it
		}
	}
	for _, addr := range d.Self {
		if rival, ok := rivals[addr]; ok {
			d.Lost[addr] = rival
		}
	}
	if len(rivals)+len(d.Within) == 0 {
		return
	}
	for addr := range d.Others {
		if rival, ok := rivals[addr]; ok {
			d.Lost[addr] = rival
		} else if contains(d.Within, addr) {
			d.pins[addr] = d.tunnel
		}
	}
}

func (d *routeKeeper) note(r route) {
	for _, p := range d.Ranges {
		switch {
		case !p.Overlaps(r.to):
		case within(r.to, p):
			d.Within = append(d.Within, r.to)
		default:
			d.Around = append(d.Around, r.to)
		}
	}
}

func (d *routeKeeper) noteShadow(r route) {
	for _, p := range d.Ranges {
		switch {
		case r.LinkIndex == d.tunnel && r.to == p:
			d.routed = append(d.routed, p)
		case r.LinkIndex == d.tunnel || r.Table == unix.RT_TABLE_MAIN || r.Table == unix.RT_TABLE_LOCAL || r.Type == unix.RTN_THROW:
		case within(p, r.to):
			d.shadows = append(d.shadows, p)
		case within(r.to, p):
			d.shadows = append(d.shadows, r.to)
		}
	}
}

// strays reports whether the kernel keeps packets for addr out of the tunnel.
func (d *routeKeeper) strays(addr netip.Addr) bool {
	found, err := netlink.RouteGet(addr.AsSlice())
	return err != nil || len(found) == 0 || found[0].LinkIndex != d.tunnel
}

// sample returns an address in p, other than this machine's.
func (d *routeKeeper) sample(p netip.Prefix) netip.Addr {
	addr := p.Addr()
	for next := addr.Next(); p.Contains(next) && (addr == p.Addr() || slices.Contains(d.Self, addr)); next = next.Next() {
		addr = next
	}
	return addr
}

func (d *routeKeeper) setPins(routes []route) (err error) {
	held := make(map[netip.Addr]bool)
	for _, r := range routes {
		if !d.isPin(r) {
			continue
		}
		if link, wanted := d.pins[r.to.Addr()]; wanted && link == r.LinkIndex {
			held[r.to.Addr()] = true
			continue
		}
		r.Flags = 0 // the kernel refuses those that it reports
		if failed := netlink.RouteDel(&r.Route); failed != nil && !errors.Is(failed, unix.ESRCH) {
			err = fmt.Errorf("remove the route to %s: %w", r.to.Addr(), failed)
		}
	}
	for addr, link := range d.pins {
		if held[addr] {
			continue
		}
		// Of protocol "kernel", which systemd-networkd leaves alone. A member's has
		// global scope, so that a default route added later never resolves through it.
		pin := &netlink.Route{Dst: ipNet(netip.PrefixFrom(addr, addr.BitLen())), LinkIndex: link, Priority: pinMetric, Protocol: unix.RTPROT_KERNEL}
		if link != d.tunnel {
			pin.Scope, pin.Src = netlink.SCOPE_LINK, sourceFor(addr, link, routes)
		}
		if failed := netlink.RouteReplace(pin); failed != nil {
			err = fmt.Errorf("add a route to %s: %w", addr, failed)
		}
	}
	return err
}

// sourceFor returns the machine's address on a gateway's network, or nil.
func sourceFor(gateway netip.Addr, link int, routes []route) net.IP {
	for _, r := range routes {
		if r.LinkIndex == link && !r.isDefault() && r.to.Contains(gateway) && r.Src != nil {
			return r.Src
		}
	}
	return nil
}

// setRules has the main table asked first about a range from when another
// table takes its packets until that table has no route for it.
func (d *routeKeeper) setRules() (err error) {
	rules, err := underlay.Dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	if err != nil && d.shadows == nil {
		return nil // a kernel without rules has none of ours
	}
	for _, p := range d.Ranges {
		rule := netlink.NewRule()
		rule.Priority, rule.Dst, rule.Table, rule.Protocol = rangePriority, ipNet(p), unix.RT_TABLE_MAIN, unix.RTPROT_KERNEL
		present := slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Priority == rangePriority && r.Dst.String() == p.String() })
		wanted := slices.Contains(d.routed, p) && slices.ContainsFunc(d.shadows, func(shadow netip.Prefix) bool {
			return shadow.Overlaps(p) && (present || d.strays(d.sample(shadow)))
		})
		switch {
		case wanted && !present:
			err = errors.Join(err, netlink.RuleAdd(rule))
		case present && !wanted:
			err = errors.Join(err, netlink.RuleDel(rule))
		}
	}
	if err != nil {
		return fmt.Errorf("set the routing rule for the session's range: %w", err)
	}
	return nil
}

// verify asks the kernel where the members' addresses that were in doubt now go.
func (d *routeKeeper) verify() {
	shadows := slices.DeleteFunc(d.shadows, func(p netip.Prefix) bool { return !d.strays(d.sample(p)) })
	if len(d.Within)+len(shadows) == 0 {
		return
	}
	for addr := range d.Others {
		inDoubt := d.pins[addr] == d.tunnel || contains(shadows, addr) && contains(d.routed, addr)
		if inDoubt && d.Lost[addr] == "" && d.strays(addr) {
			d.Lost[addr] = OtherRoute
		}
	}
}
