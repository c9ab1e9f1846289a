package portmap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/underlay"
)

const (
	// headStart is how long each protocol has before the next is tried as well.
	headStart      = 100 * time.Millisecond
	attemptTimeout = 10 * time.Second
)

// A protocol is one way of asking one router. Its String is its name.
type protocol interface {
	fmt.Stringer
	// probe finds whether the router speaks it, and changes nothing there.
	probe(ctx context.Context) error
	// acquire makes or renews the mapping, at wish if it can.
	acquire(ctx context.Context, wish netip.AddrPort) (lease, error)
	// release removes what acquire has made, even one that was interrupted.
	release(ctx context.Context) error
}

// A lease is a mapping that a router has granted.
type lease struct {
	outside netip.AddrPort
	life    time.Duration
	epoch   epoch // zero for UPnP
}

// A tenancy is our standing with the present router. One goroutine owns it.
type tenancy struct {
	config Config
	router router
	held   protocol       // by which the router may have a mapping of ours
	wish   netip.AddrPort // the outside address that peers last knew
}

// anyAddress is a wish that leaves the address to the router.
func anyAddress(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv4Unspecified(), port) }

// attempt renews the mapping, or makes one. It first calls moved if the machine
// has left the router that it knew.
func (t *tenancy) attempt(ctx context.Context, moved func()) (lease, Status) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	route := t.config.Route()
	if route != t.router.Route {
		// The old router is out of reach, and its lease will run out.
		t.router, t.held, t.wish = router{t.config.Network, route, t.config.Port}, nil, anyAddress(t.config.Port)
		moved()
	}
	switch {
	case underlay.Public(route.Local):
		return lease{}, Status{Gateway: route.Gateway, Err: ErrNotNeeded}
	case !route.Gateway.IsValid():
		return lease{}, Status{Err: ErrNoGateway}
	}
	if t.held != nil {
		if granted, status := t.acquire(ctx, t.held); status.final() {
			return granted, status
		}
	}
	return t.discover(ctx)
}

// final reports whether another protocol could do no better.
func (s Status) final() bool { return s.Err == nil || errors.As(s.Err, new(PrivateError)) }

// discover tries the protocols in the order in which the router answers them.
func (t *tenancy) discover(ctx context.Context) (granted lease, status Status) {
	protocols := []protocol{pcp{t.router, t.config.Nonce}, natPMP{t.router}, &upnp{router: t.router}}
	spoken := make(chan protocol, len(protocols))
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for i, p := range protocols {
		probing.Go(func() {
			if !sleep(ctx, time.Duration(i)*headStart) {
				p = nil
			} else if err := p.probe(ctx); err != nil {
				t.config.Log.Debug("port mapping probe", "protocol", p.String(), "error", err)
				p = nil
			}
			spoken <- p
		})
	}
	status = Status{Gateway: t.router.Gateway, Err: ErrNoAnswer}
	for range protocols {
		if p := <-spoken; p != nil && ctx.Err() == nil {
			if granted, status = t.acquire(ctx, p); status.final() {
				break
			}
		}
	}
	return granted, status
}

func (t *tenancy) acquire(ctx context.Context, p protocol) (lease, Status) {
	t.held = p
	granted, err := p.acquire(ctx, t.wish)
	if err == nil {
		if err = checkOutside(granted.outside.Addr()); err != nil {
			t.release(ctx)
		} else if granted.life == 0 || granted.outside.Port() == 0 {
			err = errors.New("the router granted an empty mapping")
		}
	}
	status := Status{Gateway: t.router.Gateway, Protocol: p.String(), Err: err}
	if err != nil {
		return lease{}, status
	}
	status.Outside, t.wish = granted.outside, granted.outside
	return granted, status
}

func checkOutside(addr netip.Addr) error {
	switch {
	case !addr.Is4() || addr.IsUnspecified():
		return errors.New("the router names no outside address")
	case !underlay.Public(addr):
		return PrivateError{addr}
	}
	return nil
}

// release works even if ctx has ended.
func (t *tenancy) release(ctx context.Context) {
	if t.held == nil || t.config.Route() != t.router.Route {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := t.held.release(ctx); err != nil {
		t.config.Log.Debug("port mapping not released", "protocol", t.held.String(), "error", err)
	}
	t.held = nil
}
