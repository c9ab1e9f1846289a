package portmap

import (
	"net/netip"

	"github.com/vishvananda/netlink"

	"tunneld/internal/base/fwmark"
)

// SystemRoute asks the kernel how our marked sockets reach the internet. Only
// the real daemon may use it, so that no test speaks to a real router.
func SystemRoute() Route {
	// Nothing is sent to this address, which is reserved for documents and so
	// has no route of its own.
	anywhere := netip.MustParseAddr("203.0.113.1")
	routes, err := netlink.RouteGetWithOptions(anywhere.AsSlice(), &netlink.RouteGetOptions{Mark: uint32(fwmark.Current())})
	if err != nil || len(routes) == 0 {
		return Route{}
	}
	gateway, _ := netip.AddrFromSlice(routes[0].Gw.To4())
	local, _ := netip.AddrFromSlice(routes[0].Src.To4())
	return Route{gateway, local}
}
