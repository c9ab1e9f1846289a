package underlay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

// nameServerTimeout is how long each of several name servers has to answer.
const nameServerTimeout = 3 * time.Second

// WithNameServers returns a network whose lookups go straight to the given
// servers, where there are any for that host. The machine's resolver may depend on the
// tunnel, and the tunnel on these lookups. Only the [System] is affected.
func WithNameServers(network Network, servers func(host string) []netip.AddrPort) Network {
	if s, ok := network.(*system); ok && s.resolver.Dial != nil {
		return bypass{s, servers}
	}
	return network
}

// Dial connects by the machine's own network, whatever the tunnel's routes say.
func Dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Control: markSocket}
	return dialer.DialContext(ctx, network, to.String())
}

type bypass struct {
	*system
	servers func(host string) []netip.AddrPort
}

// asking returns the system as it would be with one name server.
func (b bypass) asking(server netip.AddrPort) *system {
	return &system{options: b.options, resolver: &net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return b.resolver.Dial(ctx, network, server.String())
		},
	}}
}

func (b bypass) Resolve(ctx context.Context, host string) (addrs []netip.Addr, err error) {
	servers := b.servers(host)
	if len(servers) == 0 {
		return b.system.Resolve(ctx, host)
	}
	for _, server := range servers {
		attempt, cancel := context.WithTimeout(ctx, nameServerTimeout)
		addrs, err = b.asking(server).Resolve(attempt, host)
		cancel()
		if err == nil {
			break
		}
	}
	return addrs, err
}

func (b bypass) DialTCP(ctx context.Context, address string) (conn net.Conn, err error) {
	host, _, _ := net.SplitHostPort(address) // the dial says what is wrong with it
	servers := b.servers(host)
	if len(servers) == 0 {
		return b.system.DialTCP(ctx, address)
	}
	for _, server := range servers {
		if conn, err = b.asking(server).DialTCP(ctx, address); !isLookupError(err) {
			break
		}
	}
	return conn, err
}

func isLookupError(err error) bool {
	_, is := errors.AsType[*net.DNSError](err)
	return is
}
