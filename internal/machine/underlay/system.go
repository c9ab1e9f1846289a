package underlay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"tunneld/internal/base/task"
)

const (
	// socketBuffer holds a burst of a few milliseconds at several Gbit/s. It is
	// a limit, and costs nothing until it fills.
	socketBuffer = 7 << 20
	// readRetry keeps a Read that fails again and again from spinning.
	readRetry = time.Millisecond
)

// Options turn off offloads that a driver gets wrong.
type Options struct {
	NoGSO bool // send one datagram to a system call
	NoGRO bool // receive one datagram to a system call
}

// System returns the machine's own network.
func System(options Options) Network { return &system{options: options, resolver: newResolver()} }

type system struct {
	options  Options
	resolver *net.Resolver
}

func (s *system) ListenTCP(address string) (net.Listener, error) {
	config := net.ListenConfig{Control: markSocket}
	listener, err := config.Listen(context.Background(), "tcp", address)
	var failed *net.OpError
	if errors.As(err, &failed) {
		if addr, ok := failed.Addr.(*net.TCPAddr); ok {
			return nil, listenError("TCP", addr.AddrPort().Port(), failed.Err)
		}
	}
	return listener, err
}

func (s *system) DialTCP(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: markSocket, Resolver: s.resolver}
	return dialer.DialContext(ctx, "tcp", address)
}

func (s *system) Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := s.resolver.LookupNetIP(ctx, "ip", host)
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	return addrs, err
}

// prefixOf returns an interface's address if it is one that Addrs reports.
func prefixOf(network *net.IPNet) (netip.Prefix, bool) {
	addr, _ := netip.AddrFromSlice(network.IP)
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits), addr.IsGlobalUnicast()
}

// pollInterval paces pollChanges.
const pollInterval = 2 * time.Second

// pollChanges stands in for notice from the kernel. It takes a jump of the wall
// clock for sleep.
func (s *system) pollChanges(ctx context.Context, known []netip.Prefix, changes task.Signal) {
	for {
		before := time.Now().Round(0)
		if !task.Sleep(ctx, pollInterval) {
			return
		}
		slept := time.Since(before) > 2*pollInterval
		if addrs := s.Addrs(); slept || !slices.Equal(addrs, known) {
			known = addrs
			changes.Notify()
		}
	}
}
