package forward

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/splice"
	"tunneld/internal/feature/forward/proxy"
	"tunneld/internal/session/ledger"
	"tunneld/policy"
)

const (
	// suspectAfter is how long a connection may take before its peer is pinged.
	suspectAfter = 500 * time.Millisecond
	// attemptTimeout bounds the try at an address that is not a name's last.
	attemptTimeout = 5 * time.Second
)

// Reach connects to a host that the tunnel leads to: a member, or a name or address
// in an approved subnet or behind the chosen exit node. It refuses any other.
// The dialer must go through the node's device, and by no other way. Its errors are
// those of a [proxy.Dialer].
func (f *Service) Reach(ctx context.Context, dial Dialer, host string, port uint16) (splice.Conn, error) {
	addrs, err := f.Resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	return f.ReachAny(ctx, dial, addrs, port)
}

// ReachAny is Reach for a host that has been resolved, to at least one address.
func (f *Service) ReachAny(ctx context.Context, dial Dialer, addrs []netip.Addr, port uint16) (splice.Conn, error) {
	var first error
	for i, addr := range addrs {
		attempt, cancel := ctx, func() {}
		if i < len(addrs)-1 {
			attempt, cancel = context.WithTimeout(ctx, attemptTimeout)
		}
		conn, err := f.reachAddr(attempt, dial, netip.AddrPortFrom(addr.Unmap().WithZone(""), port))
		cancel()
		if err == nil {
			return conn, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// Via returns the member that carries a flow to addr, or why none will.
func (f *Service) Via(addr netip.Addr, service policy.Service) (identity.ID, error) {
	if f.isSelf(addr) {
		return f.Roster.Self(), nil
	}
	via, _ := f.Route(addr)
	if err := f.CheckAccess(via); err != nil {
		return via, fmt.Errorf("%w: %w", proxy.ErrDenied, err)
	}
	carried, allowed := f.Rules().Reaches(f.Roster.Self(), via, addr, service)
	if !carried {
		return via, fmt.Errorf("%w: %s is no member, and no approved route or chosen exit node leads to it", syscall.ENETUNREACH, addr)
	}
	if !allowed {
		if f.OnDenial != nil {
			f.OnDenial(addr, service)
		}
		return via, fmt.Errorf("%w: no rule lets this machine reach %s on %s; see `tunneld policy show`", proxy.ErrDenied, addr, service)
	}
	return via, nil
}

func (f *Service) isSelf(addr netip.Addr) bool {
	self := ledger.Me(f.Roster)
	return addr == self.IPv4 || addr == self.IPv6
}

func (f *Service) reachAddr(ctx context.Context, dial Dialer, to netip.AddrPort) (splice.Conn, error) {
	if f.isSelf(to.Addr()) && f.listener(to) == nil {
		return f.dialLocal(ctx, to)
	}
	via, err := f.Via(to.Addr(), policy.TCP(to.Port()))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(suspectAfter, func() {
		if via == f.Roster.Self() { // itself, or its own guest
			return
		}
		if _, err := f.Ping(ctx, via.String()); err != nil {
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
