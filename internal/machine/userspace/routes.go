package userspace

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/base/netmap"
)

// routedTimeout is how long a destination has to answer a SYN.
const routedTimeout = 15 * time.Second

var errOffLimits = errors.New("a router does not lead there")

// thisNetwork has addresses that some systems take for loopback.
var thisNetwork = netip.MustParsePrefix("0.0.0.0/8")

// Route has the open device carry members' flows on, by sockets of this machine's. Subnets leads from each
// prefix that members use to the LAN's own; an exit takes all other addresses. Who may send what to
// where is for the packet filter to say. The flows of a route that goes or changes are ended.
func (s *Stack) Route(subnets map[netip.Prefix]netip.Prefix, exit bool) error {
	d := s.device.Load()
	d.opening.Lock()
	defer d.opening.Unlock()
	if d.ctx.Err() != nil {
		return nil
	}
	d.routes.set(d.ctx, subnets, exit)
	if d.transit.Load() != nil || len(subnets) == 0 && !exit {
		return nil
	}
	t, failure := newTransit(d)
	if failure != nil {
		return fmt.Errorf("start the userspace router: %s", failure)
	}
	d.transit.Store(t)
	return nil
}

// A route leads from one prefix to another of the same length. An exit's has neither.
type route struct {
	shown, lan netip.Prefix
	ctx        context.Context // ends when the route is withdrawn
	withdraw   context.CancelFunc
}

// nowhere is the route of an address that has none.
var nowhere = func() *route {
	r := newRoute(context.Background(), netip.Prefix{}, netip.Prefix{})
	r.withdraw()
	return r
}()

func newRoute(ctx context.Context, shown, lan netip.Prefix) *route {
	r := &route{shown: shown, lan: lan}
	r.ctx, r.withdraw = context.WithCancel(ctx)
	return r
}

type routes struct {
	mu      sync.Mutex
	byShown map[netip.Prefix]*route
}

func (rs *routes) set(ctx context.Context, subnets map[netip.Prefix]netip.Prefix, exit bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	next := map[netip.Prefix]*route{}
	keep := func(shown, lan netip.Prefix) {
		if r := rs.byShown[shown]; r != nil && r.lan == lan {
			next[shown] = r
		} else {
			next[shown] = newRoute(ctx, shown, lan)
		}
	}
	for shown, lan := range subnets {
		keep(shown, lan)
	}
	if exit {
		keep(netip.Prefix{}, netip.Prefix{})
	}
	for shown, r := range rs.byShown {
		if next[shown] != r {
			r.withdraw()
		}
	}
	rs.byShown = next
}

// find returns the narrowest route to addr.
func (rs *routes) find(addr netip.Addr) *route {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	best := nowhere
	for shown, r := range rs.byShown {
		if (r.isExit() || shown.Contains(addr)) && (best == nowhere || shown.Bits() > best.shown.Bits()) {
			best = r
		}
	}
	return best
}

func (r *route) isExit() bool { return !r.shown.IsValid() }

// destination returns what addr stands for on the machine's own network. It refuses what a
// socket could reach, though a kernel would not forward to it.
func (r *route) destination(addr netip.Addr) (netip.Addr, error) {
	if !r.isExit() {
		addr = netmap.Move(addr, r.lan)
	}
	if r.ctx.Err() != nil || !addr.IsGlobalUnicast() || addr.Is4In6() || thisNetwork.Contains(addr) {
		return addr, errOffLimits
	}
	own, err := net.InterfaceAddrs()
	for _, a := range own {
		network, _ := netip.ParsePrefix(a.String())
		// A connection to the machine itself comes by loopback, which its firewall trusts.
		if r.isExit() && addr == network.Addr() || isBroadcast(network, addr) {
			return addr, errOffLimits
		}
	}
	return addr, err
}

func (r *route) dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	addr, err := r.destination(to.Addr())
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: routedTimeout}
	return dialer.DialContext(ctx, network, netip.AddrPortFrom(addr, to.Port()).String())
}

func isBroadcast(network netip.Prefix, addr netip.Addr) bool {
	return addr.Is4() && network.Bits() < 31 && network.Contains(addr) && !network.Contains(addr.Next())
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
