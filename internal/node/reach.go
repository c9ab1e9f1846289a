package node

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"tunneld/identity"
	"tunneld/internal/dns"
	"tunneld/internal/proxy"
	"tunneld/internal/splice"
	"tunneld/policy"
)

const (
	// suspectAfter is how long a connection may take before its peer is pinged.
	suspectAfter = 500 * time.Millisecond
	// attemptTimeout bounds the try at an address that is not a name's last.
	attemptTimeout = 5 * time.Second
)

// A TunnelDialer makes a TCP connection through the node's device, and by no
// other way. The connection must have CloseWrite.
type TunnelDialer func(context.Context, netip.AddrPort) (net.Conn, error)

// Reach connects to a host that the tunnel leads to: a member, or a name or address
// in an approved subnet or behind the chosen exit node. It refuses any other.
// Its errors are those of a [proxy.Dialer].
func (n *Node) Reach(ctx context.Context, dial TunnelDialer, host string, port uint16) (splice.Conn, error) {
	addrs, err := n.addrsOf(ctx, host)
	if err != nil {
		return nil, err
	}
	var first error
	for i, addr := range addrs {
		attempt, cancel := ctx, func() {}
		if i < len(addrs)-1 {
			attempt, cancel = context.WithTimeout(ctx, attemptTimeout)
		}
		conn, err := n.reachAddr(attempt, dial, netip.AddrPortFrom(addr.Unmap().WithZone(""), port))
		cancel()
		if err == nil {
			return conn, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// addrsOf returns at least one address. With an exit node chosen, no name is
// looked up on this machine.
func (n *Node) addrsOf(ctx context.Context, host string) (addrs []netip.Addr, err error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	name, ours := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(host), "."), "."+dns.Domain)
	if m, ok := n.ledger.current().ByName(name); ok {
		return []netip.Addr{m.IPv4}, nil
	}
	switch {
	case ours || !strings.Contains(name, "."):
	case n.exit.current() != identity.ID{}:
		if addrs, err = dns.Addrs(ctx, n.askExit, name); err != nil {
			return nil, fmt.Errorf("%w: the exit node did not look up %.80q: %w", syscall.ENETUNREACH, host, err)
		}
	case len(n.routing.tunnel.router.beyond.Load().byPeer) > 0: // it may name a machine in a subnet
		ctx, cancel := context.WithTimeout(ctx, dns.Timeout)
		defer cancel()
		addrs, _ = n.Network.Resolve(ctx, name) // any failure leaves the name unknown
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("%w %.80q: `tunneld members` lists the members, and the internet takes an exit node", proxy.ErrUnknownName, host)
	}
	return addrs, nil
}

func (n *Node) reachAddr(ctx context.Context, dial TunnelDialer, to netip.AddrPort) (splice.Conn, error) {
	self, _ := n.ledger.current().Member(n.self)
	if to.Addr() == self.IPv4 || to.Addr() == self.IPv6 {
		return n.dialLocal(ctx, to)
	}
	via, _ := n.routing.tunnel.router.Route(to.Addr())
	carried, allowed := n.guard.filter.Rules().Reaches(n.self, via, to.Addr(), policy.TCP(to.Port()))
	if !carried {
		return nil, fmt.Errorf("%w: %s is no member, and no approved route or chosen exit node leads to it", syscall.ENETUNREACH, to.Addr())
	}
	if !allowed {
		return nil, fmt.Errorf("%w: no rule lets this machine reach %s; see `tunneld policy show`", proxy.ErrDenied, to)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(suspectAfter, func() {
		if via == n.self { // the way to its own guest
			return
		}
		if _, err := n.Ping(ctx, via.String()); err != nil {
			cancel(fmt.Errorf("%w: %w", syscall.EHOSTUNREACH, err))
		}
	}).Stop()
	conn, err := dial(ctx, to)
	if err == nil {
		return conn.(splice.Conn), nil
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("%s: %w", to, err)
}
