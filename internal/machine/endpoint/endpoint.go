// Package endpoint handles the names and addresses at which machines are reached.
package endpoint

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tunneld/internal/machine/underlay"
)

const maxHostName = 253

// hostName leaves out what looks like a mistyped address: the last label is no number.
var hostName = regexp.MustCompile(`^([\w-]{1,63}\.)*[a-z][\w-]{0,62}\.?$`)

// An Endpoint is a name or an address as a user gave it, perhaps with a port.
type Endpoint struct {
	Host string
	Port uint16 // 0 if none was given
}

// Parse reads HOST or HOST:PORT.
func Parse(text string) (Endpoint, error) {
	e := Endpoint{Host: strings.ToLower(strings.TrimSpace(text))}
	if host, port, err := net.SplitHostPort(e.Host); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return e, fmt.Errorf("the port in %.80q is not a number from 1 to 65535; write HOST:PORT", text)
		}
		e = Endpoint{host, uint16(number)}
	}
	if addr, err := netip.ParseAddr(strings.Trim(e.Host, "[]")); err == nil {
		if addr = addr.Unmap(); addr.Zone() != "" || !addr.IsGlobalUnicast() && !addr.IsLoopback() {
			return e, fmt.Errorf("%.80q is not an address at which a machine can be reached", text)
		}
		e.Host = addr.String()
	} else if len(e.Host) > maxHostName || !hostName.MatchString(e.Host) {
		return e, fmt.Errorf("%.80q is neither a host name nor an IP address; write HOST or HOST:PORT", text)
	}
	return e, nil
}

// WithDefault returns e as host:port.
func (e Endpoint) WithDefault(port uint16) string {
	return net.JoinHostPort(e.Host, strconv.Itoa(int(cmp.Or(e.Port, port))))
}

// Resolve returns the addresses that a host:port stands for.
func Resolve(ctx context.Context, network underlay.Network, hostPort string) (addrs []netip.AddrPort, err error) {
	e, err := Parse(hostPort)
	if err != nil {
		return nil, err
	}
	ips, err := network.Resolve(ctx, e.Host)
	if err != nil {
		return nil, fmt.Errorf("cannot look up %s: %w", e.Host, err)
	}
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip, e.Port))
	}
	return addrs, nil
}

// maxOwn is how many of the machine's addresses are advertised for each version
// of IP. Every one makes invites longer.
const maxOwn = 3

// Own picks from the machine's addresses: public before private, then
// IPv4 before IPv6.
func Own(prefixes []netip.Prefix) (endpoints []Endpoint) {
	private := func(p netip.Prefix) int {
		if underlay.Public(p.Addr()) {
			return 0
		}
		return 1
	}
	taken := make(map[int]int) // by length of address
	for _, p := range slices.SortedFunc(slices.Values(prefixes), func(a, b netip.Prefix) int {
		return cmp.Or(private(a)-private(b), a.Addr().Compare(b.Addr()))
	}) {
		if taken[p.Addr().BitLen()]++; taken[p.Addr().BitLen()] <= maxOwn {
			endpoints = append(endpoints, Endpoint{Host: p.Addr().String()})
		}
	}
	return endpoints
}

// IsLocal reports whether a host:port has a private address. It takes a name to be public.
func IsLocal(hostPort string) bool {
	addr, err := netip.ParseAddrPort(hostPort)
	return err == nil && !underlay.Public(addr.Addr())
}
