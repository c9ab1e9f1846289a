package tun

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/underlay"
)

// setChosen fills the table that comes before the machine's own networks. Those keep
// their gateways, which is where name servers and sign-in pages usually are.
func setChosen(number int, iface string, chosen []netip.Prefix) error {
	t := table{number, chosenPriority}
	if len(chosen) == 0 {
		return errors.Join(t.set(nil), spareSources(0, nil))
	}
	link, err := netlink.LinkByName(iface)
	if err != nil {
		return fmt.Errorf("look for interface %s: %w", iface, err)
	}
	var routes []route
	for _, p := range chosen {
		routes = append(routes, newRoute(p, unix.RTN_UNICAST, link.Attrs().Index, tunnelMetric))
	}
	return errors.Join(spareSources(link.Attrs().Index, chosen), t.set(spare(gateways(0), routes)))
}

// spareSources leaves to the main table what is sent from the machine's address on a
// network that chosen overlaps. Connections that were open go on, so does DHCP, and strict
// rp_filter still takes the neighbours' ARP requests. Every tunneld shares these rules,
// which stay as long as the address does and any of them has a chosen table.
func spareSources(tunnel int, chosen []netip.Prefix) error {
	for _, family := range families {
		rules, err := listRules(family)
		if err != nil {
			return err
		}
		needed := len(chosen) > 0 || slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Priority == chosenPriority })
		stale := slices.DeleteFunc(rules, func(r netlink.Rule) bool {
			return r.Priority != sourcePriority || r.Protocol != unix.RTPROT_KERNEL || r.Src == nil
		})
		var addrs []netlink.Addr
		if needed {
			if addrs, err = underlay.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, family) }); err != nil {
				return fmt.Errorf("list the machine's addresses: %w", err)
			}
		}
		for _, addr := range addrs {
			network, _ := netip.ParsePrefix(addr.IPNet.String())
			had := len(stale)
			stale = slices.DeleteFunc(stale, func(r netlink.Rule) bool { return r.Src.IP.Equal(addr.IP) })
			if len(stale) < had || addr.LinkIndex == tunnel || !slices.ContainsFunc(chosen, network.Overlaps) {
				continue
			}
			rule := newRule(family, sourcePriority, unix.RT_TABLE_MAIN)
			rule.Src, rule.SuppressPrefixlen = netlink.NewIPNet(addr.IP), widestNetwork-1
			err = errors.Join(err, addRule(rule))
		}
		for _, r := range stale {
			rule := newRule(family, sourcePriority, unix.RT_TABLE_MAIN)
			rule.Src = r.Src
			err = errors.Join(err, deleteRule(rule))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
