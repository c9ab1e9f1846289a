package portmap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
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

// A leaseKeeper gets and renews a lease from the present router. One goroutine owns it.
type leaseKeeper struct {
	config Config
	router router
	held   protocol       // by which the router may have a mapping of ours
	wish   netip.AddrPort // the outside address that peers last knew
}

// anyAddress is a wish that leaves the address to the router.
func anyAddress(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv4Unspecified(), port) }

// attempt renews the mapping, or makes one. It first calls moved if the machine
// has left the router that it knew.
func (k *leaseKeeper) attempt(ctx context.Context, moved func()) (lease, Status) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	route := k.config.Route()
	if route != k.router.Route {
		// The old router is out of reach, and its lease will run out.
		k.router, k.held, k.wish = router{k.config.Network, route, k.config.Port}, nil, anyAddress(k.config.Port)
		moved()
	}
	switch {
	case underlay.Public(route.Local):
		return lease{}, Status{Gateway: route.Gateway, Err: ErrNotNeeded}
	case !route.Gateway.IsValid():
		return lease{}, Status{Err: ErrNoGateway}
	}
	if k.held != nil {
		if granted, status := k.acquire(ctx, k.held); status.final() {
			return granted, status
		}
	}
	return k.discover(ctx)
}

// final reports whether another protocol could do no better.
func (s Status) final() bool { return s.Err == nil || errors.As(s.Err, new(PrivateError)) }

// discover tries the protocols in the order in which the router answers them.
func (k *leaseKeeper) discover(ctx context.Context) (granted lease, status Status) {
	protocols := []protocol{pcp{k.router, k.config.Nonce}, natPMP{k.router}, &upnp{router: k.router}}
	spoken := make(chan protocol, len(protocols))
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for i, p := range protocols {
		probing.Go(func() {
			if !task.Sleep(ctx, time.Duration(i)*headStart) {
				p = nil
			} else if err := p.probe(ctx); err != nil {
				k.config.Log.Debug("port mapping probe", "protocol", p.String(), "error", err)
				p = nil
			}
			spoken <- p
		})
	}
	status = Status{Gateway: k.router.Gateway, Err: ErrNoAnswer}
	for range protocols {
		if p := <-spoken; p != nil && ctx.Err() == nil {
			if granted, status = k.acquire(ctx, p); status.final() {
				break
			}
		}
	}
	return granted, status
}

func (k *leaseKeeper) acquire(ctx context.Context, p protocol) (lease, Status) {
	k.held = p
	granted, err := p.acquire(ctx, k.wish)
	if err == nil {
		if err = checkOutside(granted.outside.Addr()); err != nil {
			k.release(ctx)
		} else if granted.life == 0 || granted.outside.Port() == 0 {
			err = errors.New("the router granted an empty mapping")
		}
	}
	status := Status{Gateway: k.router.Gateway, Protocol: p.String(), Err: err}
	if err != nil {
		return lease{}, status
	}
	status.Outside, k.wish = granted.outside, granted.outside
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
func (k *leaseKeeper) release(ctx context.Context) {
	if k.held == nil || k.config.Route() != k.router.Route {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := k.held.release(ctx); err != nil {
		k.config.Log.Debug("port mapping not released", "protocol", k.held.String(), "error", err)
	}
	k.held = nil
}
