package underlay

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const maxDumps = 20

// Dump repeats a netlink listing that a change has interrupted, since such a one
// may lack even entries that did not change. If all are interrupted it returns the
// last, with [netlink.ErrDumpInterrupted].
func Dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range maxDumps {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// dump counts what cannot be listed as absent.
func dump[T any](list func() ([]T, error)) []T {
	items, _ := Dump(list)
	return items
}

// links holds the MTUs, by index, of the links that work and are not ours.
type links map[int]int

func liveLinks() links {
	const live = unix.IFF_UP | unix.IFF_LOWER_UP
	found := links{}
	for _, link := range dump(netlink.LinkList) {
		if attrs := link.Attrs(); attrs.RawFlags&live == live && attrs.Alias != Alias {
			found[attrs.Index] = attrs.MTU
		}
	}
	return found
}

func (s *system) Addrs() []netip.Prefix { return liveLinks().addrs() }

func (l links) addrs() (prefixes []netip.Prefix) {
	for _, addr := range dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) }) {
		_, live := l[addr.LinkIndex]
		proven := addr.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0
		if prefix, ok := prefixOf(addr.IPNet); ok && live && proven {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// routes describes the main table's routes over these links.
func (l links) routes() (lines []string) {
	for _, route := range dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) }) {
		mtu, live := l[route.LinkIndex]
		if route.LinkIndex != 0 && !live || route.Dst != nil && route.Dst.IP.IsLinkLocalUnicast() {
			continue
		}
		lines = append(lines, fmt.Sprint(
			route.Dst, route.Type, route.Gw, route.Via, route.MultiPath, route.Src, route.Priority, route.LinkIndex, mtu))
	}
	return lines
}

// survey describes all that decides how our datagrams leave the machine, and
// nothing else. Two surveys are equal unless something of that has changed.
func survey() []string {
	live := liveLinks()
	lines := live.routes()
	for _, prefix := range live.addrs() {
		lines = append(lines, prefix.String())
	}
	slices.Sort(lines)
	return lines
}
