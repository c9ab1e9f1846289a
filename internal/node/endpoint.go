package node

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"tunneld/internal/underlay"
)

const maxHostName = 253

// hostName leaves out what looks like a mistyped address: the last label is no number.
var hostName = regexp.MustCompile(`^([\w-]{1,63}\.)*[a-z][\w-]{0,62}\.?$`)

// An endpoint is a name or an address as a user gave it, perhaps with a port.
type endpoint struct {
	host string
	port uint16 // 0 if none was given
}

func parseEndpoint(text string) (endpoint, error) {
	e := endpoint{host: strings.ToLower(strings.TrimSpace(text))}
	if host, port, err := net.SplitHostPort(e.host); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return e, fmt.Errorf("the port in %.80q is not a number from 1 to 65535; write HOST:PORT", text)
		}
		e = endpoint{host, uint16(number)}
	}
	if addr, err := netip.ParseAddr(strings.Trim(e.host, "[]")); err == nil {
		if addr = addr.Unmap(); addr.Zone() != "" || !addr.IsGlobalUnicast() && !addr.IsLoopback() {
			return e, fmt.Errorf("%.80q is not an address at which a machine can be reached", text)
		}
		e.host = addr.String()
	} else if len(e.host) > maxHostName || !hostName.MatchString(e.host) {
		return e, fmt.Errorf("%.80q is neither a host name nor an IP address; write HOST or HOST:PORT", text)
	}
	return e, nil
}

// withDefault returns e as host:port.
func (e endpoint) withDefault(port uint16) string {
	return net.JoinHostPort(e.host, strconv.Itoa(int(cmp.Or(e.port, port))))
}

// resolve returns the addresses that a host:port stands for.
func resolve(ctx context.Context, network underlay.Network, hostPort string) (addrs []netip.AddrPort, err error) {
	e, err := parseEndpoint(hostPort)
	if err != nil {
		return nil, err
	}
	ips, err := network.Resolve(ctx, e.host)
	if err != nil {
		return nil, fmt.Errorf("cannot look up %s: %w", e.host, err)
	}
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip, e.port))
	}
	return addrs, nil
}
