package tun

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/underlay"
)

// Metrics within our tables.
const (
	tunnelMetric = 1
	blockMetric  = 2
)

// chosenTables is how far the numbers of the tables for Routes.Chosen lie above the others.
const chosenTables = 1 << 24

var (
	families = []int{netlink.FAMILY_V4, netlink.FAMILY_V6}
	defaults = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	// linkScoped addresses are reached by the default route, yet mean the LAN.
	linkScoped = []netip.Prefix{
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("224.0.0.0/4"),
		netip.MustParsePrefix("255.255.255.255/32"),
	}
)

// A route is one entry of our tables.
type route struct {
	to     netip.Prefix
	kind   int // RTN_*
	link   int // for RTN_UNICAST
	metric int
	proto  netlink.RouteProtocol
}

// newRoute returns a route of protocol "kernel", the only kind that
// systemd-networkd does not remove as foreign.
func newRoute(to netip.Prefix, kind, link, metric int) route {
	return route{to, kind, link, metric, unix.RTPROT_KERNEL}
}

// SetRoutes makes the kernel hold r, and nothing else of this owner's, whichever
// process put it there. The owner is any text that no other tunneld on the
// machine uses. The interface need not exist unless r routes into it.
func SetRoutes(owner, iface string, r Routes) error {
	subnets, exit, err := r.entries(iface)
	if err != nil {
		return err
	}
	if len(subnets)+len(exit) > 0 {
		// These are on the LAN, though in none of its networks. Were they routed into the
		// tunnel, strict rp_filter would refuse their ARP requests.
		onlink := slices.DeleteFunc(gateways(unix.RTNH_F_ONLINK), netip.Addr.Is6)
		subnets, exit = spare(onlink, subnets), spare(onlink, exit)
	}
	// Subnets and exits have a table each, so that one session's exit never
	// hides another's subnets.
	number := 0x61000000 | int(crc32.ChecksumIEEE([]byte(owner)))&0xfffffe
	err = errors.Join(table{number, subnetPriority}.set(subnets), table{number + 1, exitPriority}.set(exit),
		setChosen(number+chosenTables, iface, r.Chosen), dropSharedRules())
	if err != nil {
		return fmt.Errorf("set the routes of %s: %w", iface, err)
	}
	return nil
}

func (r Routes) entries(iface string) (subnets, exit []route, err error) {
	if r.Block {
		for _, p := range linkScoped {
			exit = append(exit, newRoute(p, unix.RTN_THROW, 0, blockMetric))
		}
		for _, p := range defaults {
			exit = append(exit, newRoute(p, unix.RTN_UNREACHABLE, 0, blockMetric))
		}
	}
	if len(r.Subnets) == 0 && !r.Default {
		return nil, exit, nil
	}
	link, err := netlink.LinkByName(iface)
	if err != nil {
		return nil, nil, fmt.Errorf("look for interface %s: %w", iface, err)
	}
	for _, p := range r.Subnets {
		subnets = append(subnets, newRoute(p, unix.RTN_UNICAST, link.Attrs().Index, tunnelMetric))
	}
	if r.Default {
		for _, p := range defaults {
			exit = append(exit, newRoute(p, unix.RTN_UNICAST, link.Attrs().Index, tunnelMetric))
		}
	}
	return subnets, exit, nil
}

// gateways returns the main table's next hops that have all of these flags.
func gateways(flags int) (found []netip.Addr) {
	routes, _ := listRoutes(unix.RT_TABLE_MAIN) // a block must not wait for this
	for _, r := range routes {
		for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{Gw: r.Gw, Flags: r.Flags}) {
			if gateway, ok := netip.AddrFromSlice(hop.Gw); ok && hop.Flags&flags == flags {
				found = append(found, gateway.Unmap())
			}
		}
	}
	return found
}

// spare leaves the given addresses to the main table.
func spare(addrs []netip.Addr, routes []route) []route {
	for _, addr := range addrs {
		throw := newRoute(netip.PrefixFrom(addr, addr.BitLen()), unix.RTN_THROW, 0, blockMetric)
		if !slices.Contains(routes, throw) && slices.ContainsFunc(routes, func(r route) bool { return r.to.Contains(addr) }) {
			routes = append(routes, throw)
		}
	}
	return routes
}

// A table is a routing table, and the priority of the rule that leads to it.
type table struct{ number, priority int }

// set adds before it removes, so that no packet slips between two states.
func (t table) set(want []route) error {
	have, err := t.list()
	if err != nil {
		return err
	}
	for _, r := range want {
		if slices.Contains(have, r) {
			continue
		}
		if failed := netlink.RouteReplace(t.encode(r)); failed != nil && !refusedIPv6(r.to, failed) {
			err = errors.Join(err, fmt.Errorf("add %s: %w", r.to, failed))
		}
	}
	err = errors.Join(err, t.setRules(len(want) > 0))
	for _, r := range have {
		if slices.Contains(want, r) {
			continue
		}
		if failed := netlink.RouteDel(t.encode(r)); failed != nil && !errors.Is(failed, unix.ESRCH) {
			err = errors.Join(err, fmt.Errorf("remove %s: %w", r.to, failed))
		}
	}
	return err
}

func (t table) list() (routes []route, err error) {
	found, err := listRoutes(t.number)
	if err != nil {
		return nil, fmt.Errorf("list table %d: %w", t.number, err)
	}
	for _, r := range found {
		to, err := netip.ParsePrefix(r.Dst.String())
		if err != nil {
			continue
		}
		if r.Type != unix.RTN_UNICAST {
			r.LinkIndex = 0 // IPv6 reports loopback
		}
		routes = append(routes, route{to, r.Type, r.LinkIndex, r.Priority, r.Protocol})
	}
	return routes, nil
}

// listRoutes takes RT_TABLE_UNSPEC for every table.
func listRoutes(table int) ([]netlink.Route, error) {
	return underlay.Dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: table}, netlink.RT_FILTER_TABLE)
	})
}

func (t table) encode(r route) *netlink.Route {
	return &netlink.Route{Table: t.number, Dst: ipNet(r.to), Type: r.kind, LinkIndex: r.link, Priority: r.metric, Protocol: r.proto}
}

// OwnNetworks returns the networks that win over Routes: those of the main table.
func OwnNetworks() (networks []netip.Prefix, err error) {
	routes, err := table{number: unix.RT_TABLE_MAIN}.list()
	for _, r := range routes {
		if isNetwork(r.to) {
			networks = append(networks, r.to)
		}
	}
	return networks, err
}
