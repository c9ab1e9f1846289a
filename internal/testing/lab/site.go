//go:build linux

package lab

import (
	"fmt"
	"net/netip"
)

// uplink names the interface by which every host and router reaches the internet.
const uplink = "eth0"

// A site is one port of the core, with all that is behind it. Site n has the
// ranges 198.18.n.0/24 and 2001:db8:n::/48, which no real network uses.
type site uint8

const maxSites = 255

func (s site) port() string { return fmt.Sprintf("site%d", s) }

func (s site) range4() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(s), 0}), 24)
}

func (s site) range6() netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf("2001:db8:%x::/48", uint8(s)))
}

// subnet6 is the link to the core if n is 0, and the LAN if it is 1.
func (s site) subnet6(n int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf("2001:db8:%x:%x::/64", uint8(s), n))
}

func (s site) contains(addr netip.Addr) bool {
	return s.range4().Contains(addr) || s.range6().Contains(addr)
}

// nth returns address number n of a subnet. Its gateway is number 1.
func nth(subnet netip.Prefix, n int) netip.Addr {
	addr := subnet.Addr()
	for range n {
		addr = addr.Next()
	}
	return addr
}

// newSite plugs h into a new port of the core.
func (l *Lab) newSite(h *Host) {
	l.t.Helper()
	if l.sites == maxSites {
		l.t.Fatalf("a lab has room for %d sites", maxSites)
	}
	l.sites++
	s := site(l.sites)
	h.site, h.Router = s, nil

	l.Core.Cable(s.port(), h)
	l.Core.IP("addr add %s/24 dev %s", nth(s.range4(), 1), s.port())
	h.Addr = h.address(s.range4(), 2)
	if l.options.IPv6 {
		l.Core.IP("addr add %s/64 dev %s", nth(s.subnet6(0), 1), s.port())
		h.Addr6 = h.address(s.subnet6(0), 2)
	}
	if l.options.RTT > 0 {
		l.delayFrom(s)
	}
}

// Cable joins a new port of h to the uplink of other.
func (h *Host) Cable(port string, other *Host) {
	h.lab.t.Helper()
	h.IP("link add %s up type veth peer name %s netns %s", port, uplink, other.namespace("net"))
	other.IP("link set %s up", uplink)
}

// address gives the uplink address number n of subnet, and a default route.
func (h *Host) address(subnet netip.Prefix, n int) netip.Addr {
	h.lab.t.Helper()
	addr := nth(subnet, n)
	h.IP("addr add %s/%d dev %s\nroute replace default via %s", addr, subnet.Bits(), uplink, nth(subnet, 1))
	return addr
}

// Public returns the IPv4 address from which the internet sees the host.
func (h *Host) Public() netip.Addr {
	if h.Router != nil {
		return h.Router.Machine.Public()
	}
	return h.Addr
}

// Move unplugs the host, and plugs it into another router's LAN, or into a new
// public site if to is nil.
func (h *Host) Move(to *Router) {
	h.lab.t.Helper()
	h.IP("link del %s", uplink)
	if to == nil {
		h.lab.newSite(h)
	} else {
		to.plug(h)
	}
}

// DropIPv4 leaves the host with IPv6 alone.
func (h *Host) DropIPv4() {
	h.lab.t.Helper()
	h.Run("ip", "-4", "addr", "flush", "dev", uplink)
	h.Addr = netip.Addr{}
}

// Cut makes the core drop everything between the sites of a and b, until Heal.
func (l *Lab) Cut(a, b *Host) {
	l.t.Helper()
	l.Core.Nft("table inet cut { chain cut { type filter hook forward priority 0; }; }")
	for from, to := range map[site]site{a.site: b.site, b.site: a.site} {
		l.Core.Nft(`
			add rule inet cut cut iifname %[1]q ip daddr %[2]s drop
			add rule inet cut cut iifname %[1]q ip6 daddr %[3]s drop`, from.port(), to.range4(), to.range6())
	}
}

// Heal undoes every Cut.
func (l *Lab) Heal() {
	l.t.Helper()
	l.Core.Nft("table inet cut; delete table inet cut")
}
