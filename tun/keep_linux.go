package tun

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/underlay"
)

const (
	// keepPause lets a command such as `ip addr flush` finish before its work is
	// undone, and paces a contest with a program that insists.
	keepPause = 100 * time.Millisecond
	keepRetry = time.Second
	// rangeMetric6 is the kernel's, for the route that an IPv6 address brings.
	rangeMetric6 = 256
)

// Keep puts back the interface's state, MTU, addresses and routes whenever
// something else changes them. After each change to the machine's links,
// addresses, routes or rules it tells checked whether it mended anything, and
// what it could not. It returns when ctx ends, or with ErrGone.
func (i *Interface) Keep(ctx context.Context, checked func(mended bool, err error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, err := underlay.Notices(ctx)
	if err != nil {
		return fmt.Errorf("watch interface %s: %w", i.config.Name, err)
	}
	for {
		began := time.Now()
		mended, err := i.mend()
		if errors.Is(err, ErrGone) {
			return err
		}
		checked(mended, err)
		rest := max(keepPause, time.Since(began)) // a huge routing table must not take a core
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(keepRetry)
		}
		select {
		case <-notices:
		case <-retry:
		case <-ctx.Done():
		}
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return nil
		}
	}
}

// mend changes only what is wrong, since each change brings another notice.
func (i *Interface) mend() (mended bool, err error) {
	c := i.config
	link, err := netlink.LinkByName(c.Name)
	if errors.As(err, new(netlink.LinkNotFoundError)) || err == nil && link.Attrs().Alias != underlay.Alias {
		return false, ErrGone
	}
	if err != nil {
		return false, err
	}
	if attrs := link.Attrs(); attrs.Flags&net.FlagUp == 0 || attrs.MTU != c.MTU {
		if err := raise(link, c.MTU); err != nil {
			return false, err
		}
		mended = true
	}
	for _, prefix := range c.Addrs {
		for _, add := range []func(netlink.Link, netip.Prefix) error{addAddr, addRange} {
			switch failed := add(link, prefix); {
			case failed == nil:
				mended = true
			case !errors.Is(failed, unix.EEXIST) && !refusedIPv6(prefix, failed):
				err = errors.Join(err, fmt.Errorf("add %s: %w", prefix, failed))
			}
		}
	}
	return mended, err
}

// addRange adds the route that the kernel derives from an address, and does not
// derive again once it is deleted.
func addRange(link netlink.Link, prefix netip.Prefix) error {
	r := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(prefix.Masked()), Protocol: unix.RTPROT_KERNEL}
	if prefix.Addr().Is4() {
		r.Scope, r.Src = netlink.SCOPE_LINK, prefix.Addr().AsSlice()
	} else {
		r.Priority = rangeMetric6
	}
	return netlink.RouteAdd(r)
}
