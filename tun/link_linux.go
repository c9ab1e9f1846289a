package tun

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
	// addrGenNone is the kernel's IN6_ADDR_GEN_MODE_NONE.
	addrGenNone = 1
	// maxRun is the longest run of TCP whose datagrams, at the usual MTU, leave in one system call.
	maxRun = 62_000
)

func configure(c Config) error {
	link, err := netlink.LinkByName(c.Name)
	if err != nil {
		return err
	}
	// The alias comes first, so that the addresses never pass for the underlay's.
	if err := netlink.LinkSetAlias(link, underlay.Alias); err != nil {
		return fmt.Errorf("set the alias: %w", err)
	}
	if err := raise(link, c.MTU); err != nil {
		return err
	}
	for _, prefix := range c.Addrs {
		if err := addAddr(link, prefix); err != nil && !refusedIPv6(prefix, err) {
			return fmt.Errorf("add %s: %w", prefix, err)
		}
	}
	return nil
}

// remover returns a function that deletes fd's interface, if it has one, from any
// thread. Closing fd is not enough while a child process that is starting has a
// copy. It remains the fallback, so errors are ignored.
func remover(fd int) (remove func()) {
	var request unix.Ifreq
	if unix.IoctlIfreq(fd, unix.TUNGETIFF, &request) != nil {
		return func() {}
	}
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return func() {}
	}
	link, err := handle.LinkByName(request.Name())
	return func() {
		defer handle.Close()
		if err != nil {
			return
		}
		// If the interface is gone, another may have its name or its index by now.
		if now, err := handle.LinkByName(request.Name()); err == nil && now.Attrs().Index == link.Attrs().Index {
			_ = handle.LinkDel(now)
		}
	}
}

func raise(link netlink.Link, mtu int) error {
	if err := netlink.LinkSetMTU(link, mtu); err != nil {
		return fmt.Errorf("set the MTU: %w", err)
	}
	_ = netlink.LinkSetGSOMaxSize(link, maxRun) // a kernel too old for this makes longer runs
	// With no link-local address the kernel solicits no routers in the tunnel.
	if err := netlink.LinkSetIP6AddrGenMode(link, addrGenNone); err != nil && !lacksIPv6(err) {
		return fmt.Errorf("turn off link-local addresses: %w", err)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring it up: %w", err)
	}
	return nil
}

// addAddr also routes the prefix: the kernel does that for any address.
func addAddr(link netlink.Link, prefix netip.Prefix) error {
	addr := &netlink.Addr{IPNet: ipNet(prefix)}
	if prefix.Addr().Is4() {
		addr.Broadcast = net.IPv4zero // none
	} else {
		addr.Flags = unix.IFA_F_NODAD
	}
	return netlink.AddrAdd(link, addr)
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func refusedIPv6(p netip.Prefix, err error) bool { return p.Addr().Is6() && lacksIPv6(err) }

// lacksIPv6 recognises the refusals of a kernel whose IPv6 is turned off by
// sysctl (EACCES), turned off at boot, or not built.
func lacksIPv6(err error) bool {
	return errors.Is(err, unix.EACCES) || errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP)
}

// LocalNetworks returns what the machine already routes, in any table, sorted.
// It leaves out default routes, the wide prefixes with which VPNs override
// them, and loopback, link-local and multicast ranges.
func LocalNetworks() ([]netip.Prefix, error) {
	routes, err := listRoutes(unix.RT_TABLE_UNSPEC)
	// Where routes never stop changing, most of them will have to do.
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the machine's routes: %w", err)
	}
	var networks []netip.Prefix
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST && route.Type != unix.RTN_LOCAL {
			continue
		}
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && isNetwork(prefix) {
			networks = append(networks, prefix)
		}
	}
	slices.SortFunc(networks, netip.Prefix.Compare)
	return slices.Compact(networks), nil
}

// widestNetwork is the shortest prefix that names a network rather than a
// share of the whole internet.
const widestNetwork = 7

func isNetwork(prefix netip.Prefix) bool {
	return prefix.Bits() >= widestNetwork && prefix.Addr().IsGlobalUnicast()
}
