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

// widestNetwork is the shortest prefix that names a network rather than a share
// of the whole internet.
const widestNetwork = 7

// A route is the kernel's, with one next hop.
type route struct {
	netlink.Route
	to netip.Prefix
}

func (r route) isDefault() bool { return r.to.Bits() < widestNetwork }

func (r route) live() bool { return r.Flags&(unix.RTNH_F_LINKDOWN|unix.RTNH_F_DEAD) == 0 }

func (r route) gateway() netip.Addr {
	addr, _ := netip.AddrFromSlice(r.Gw)
	return addr.Unmap()
}

func listRoutes() (routes []route, err error) {
	found, err := underlay.Dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	// Where routes never stop changing, most of them will have to do.
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the machine's routes: %w", err)
	}
	for _, r := range found {
		to, err := netip.ParsePrefix(r.Dst.String())
		if err != nil {
			continue
		}
		if len(r.MultiPath) == 0 {
			routes = append(routes, route{r, to})
		}
		for _, hop := range r.MultiPath {
			r.LinkIndex, r.Gw, r.Flags = hop.LinkIndex, hop.Gw, hop.Flags
			routes = append(routes, route{r, to})
		}
	}
	return routes, nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

// Uplink names the interface of the machine's first default route, or returns "".
func Uplink() (string, error) {
	routes, err := listRoutes()
	i := slices.IndexFunc(routes, func(r route) bool {
		return r.to.Bits() == 0 && r.Table == unix.RT_TABLE_MAIN && r.Type == unix.RTN_UNICAST
	})
	if i < 0 {
		return "", err
	}
	link, err := netlink.LinkByIndex(routes[i].LinkIndex)
	if err != nil {
		return "", fmt.Errorf("look for the default route's interface: %w", err)
	}
	return link.Attrs().Name, nil
}

// Reaches tells how the machine gets to each subnet other than through iface.
func Reaches(iface string, subnets []netip.Prefix) (map[netip.Prefix]Reach, error) {
	routes, err := routesBeside(iface)
	if err != nil {
		return nil, err
	}
	reaches := make(map[netip.Prefix]Reach)
	for _, p := range subnets {
		reaches[p] = reachOf(p, routes)
	}
	return reaches, nil
}

// Links returns the indexes, in order, of the interfaces other than iface that lead to any part of each subnet.
func Links(iface string, subnets []netip.Prefix) (map[netip.Prefix][]int, error) {
	routes, err := routesBeside(iface)
	links := make(map[netip.Prefix][]int)
	for _, p := range subnets {
		widest := 0 // of the routes that count: none beyond the narrowest that covers p
		for _, r := range routes {
			if within(p, r.to) {
				widest = max(widest, r.to.Bits())
			}
		}
		for _, r := range routes {
			if r.to.Overlaps(p) && r.to.Bits() >= widest && !slices.Contains(links[p], r.LinkIndex) {
				links[p] = append(links[p], r.LinkIndex)
			}
		}
		slices.Sort(links[p])
	}
	return links, err
}

func routesBeside(iface string) ([]route, error) {
	tunnel, err := netlink.LinkByName(iface)
	if err != nil {
		return nil, fmt.Errorf("look for interface %s: %w", iface, err)
	}
	routes, err := listRoutes()
	return slices.DeleteFunc(routes, func(r route) bool { return r.Type != unix.RTN_UNICAST || r.LinkIndex == tunnel.Attrs().Index }), err
}

func reachOf(subnet netip.Prefix, routes []route) Reach {
	var best *route // the narrowest that covers it; the kernel uses one even if its link is down
	for _, r := range routes {
		switch {
		case within(r.to, subnet) && r.live():
			return Attached
		case within(subnet, r.to) && (best == nil || r.to.Bits() > best.to.Bits() || r.to == best.to && r.live()):
			best = &r
		}
	}
	switch {
	case best == nil || !best.live():
		return Detached
	case best.isDefault():
		return ByDefault
	}
	return Attached
}
