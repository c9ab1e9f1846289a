package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"tunneld/internal/machine/underlay"
)

// A machine is what the rules must know of the interfaces.
type machine struct {
	links   []string // all but loopback
	bridges []bridge
	// inner links lead to no LAN: they are loopback, our tunnels, and the
	// private bridges.
	inner []string
	// siteLinks has the indexes of the links that lead to each subnet without NAT.
	siteLinks map[netip.Prefix][]int
}

type bridge struct {
	name string
	addr net.HardwareAddr
	// private is set if it has only containers and VMs on it, and no default route.
	private bool
}

// passing matches a frame that crosses the bridge on its way to another machine.
// With br_netfilter, such a one meets the rules that are meant for routed packets.
func (b bridge) passing() rule {
	return all(named(expr.MetaKeyIIFNAME, b.name), payload(expr.PayloadBaseLLHeader, 0, len(b.addr)), compare(expr.CmpOpNeq, b.addr...))
}

// spareBridged begins a forward chain that is only for routed packets.
func (m machine) spareBridged() (rules []rule) {
	for _, b := range m.bridges {
		rules = append(rules, all(b.passing(), named(expr.MetaKeyOIFNAME, b.name), verdict(expr.VerdictAccept)))
	}
	return rules
}

func survey() (m machine, err error) {
	links, err := underlay.Dump(netlink.LinkList) // one left out would stop forwarding
	if err != nil {
		return m, fmt.Errorf("list the interfaces: %w", err)
	}
	outward, err := outwardLinks(links)
	if err != nil {
		return m, err
	}
	for _, link := range links {
		attrs := link.Attrs()
		loopback, private := attrs.EncapType == "loopback", link.Type() == "bridge" && !outward[attrs.Index]
		if !loopback {
			m.links = append(m.links, attrs.Name)
		}
		if link.Type() == "bridge" && len(attrs.HardwareAddr) > 0 {
			m.bridges = append(m.bridges, bridge{attrs.Name, attrs.HardwareAddr, private})
		}
		if loopback || private || attrs.Alias == underlay.Alias {
			m.inner = append(m.inner, attrs.Name)
		}
	}
	return m, nil
}

// outwardLinks finds, by index, the bridges that lead off this machine.
func outwardLinks(links []netlink.Link) (map[int]bool, error) {
	if !slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Type() == "bridge" }) {
		return nil, nil
	}
	routes, err := underlay.Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the routes: %w", err)
	}
	outward := make(map[int]bool)
	for _, link := range links {
		if !slices.Contains([]string{"veth", "tuntap", "dummy"}, link.Type()) {
			outward[link.Attrs().MasterIndex] = true
		}
	}
	for _, route := range routes {
		if route.Dst == nil || route.Dst.IP.IsUnspecified() {
			outward[route.LinkIndex] = true
		}
	}
	return outward, nil
}

// joinGroup puts iface, if it exists, in the group by which the rules of every
// tunneld know a router's interface.
func joinGroup(iface string) error {
	if link, _ := netlink.LinkByName(iface); link != nil && link.Attrs().Group != linkGroup {
		if err := netlink.LinkSetGroup(link, linkGroup); err != nil {
			return fmt.Errorf("set the group of %s: %w", iface, err)
		}
	}
	return nil
}
