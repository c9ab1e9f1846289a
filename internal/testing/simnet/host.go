package simnet

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

// A Stack says which versions of IP a host has.
type Stack int

// A new host has IPv4 only.
const (
	IPv4Only Stack = iota
	DualStack
	IPv6Only
)

// A Host is a machine.
type Host struct {
	node
	stack      Stack
	addr6      netip.Addr // zero without IPv6
	latency    time.Duration
	udpBlocked bool

	sockets   map[uint16]*socket
	listeners map[uint16]*listener
	watchers  map[task.Signal]bool
}

var _ underlay.Network = (*Host)(nil)

func (n *Net) newHost(name string, up *Router) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := &Host{
		node:      n.newNode(name),
		sockets:   map[uint16]*socket{},
		listeners: map[uint16]*listener{},
		watchers:  map[task.Signal]bool{},
	}
	h.host = h
	h.plug(up)
	return h
}

// Router returns the router that the host stands behind, or nil.
func (h *Host) Router() (r *Router) {
	h.net.locked(func() { r = h.up })
	return r
}

// Addr6 returns the IPv6 address, if the host has one.
func (h *Host) Addr6() (addr netip.Addr) {
	h.net.locked(func() { addr = h.addr6 })
	return addr
}

// SetLatency adds a delay to all that the host sends or receives, but on loopback.
func (h *Host) SetLatency(extra time.Duration) { h.net.locked(func() { h.latency = extra }) }

// BlockUDP silently drops the host's UDP in both directions, but on loopback.
func (h *Host) BlockUDP(blocked bool) { h.net.locked(func() { h.udpBlocked = blocked }) }

// SetStack gives the host IPv6 or takes IPv4 away, and fires Changes. Routers
// do not translate IPv6, and let in only replies and forwarded ports.
func (h *Host) SetStack(stack Stack) { h.readdress(func() { h.stack = stack }) }

// Move plugs the host into another router, or for nil, into the core, and fires
// Changes. Its UDP sockets live on, and its TCP connections go silent.
func (h *Host) Move(to *Router) {
	h.readdress(func() {
		before := h.history()
		h.plug(to)
		h.moves += before // so that its history never repeats
	})
}

// Wake fires Changes and nothing else, as waking from sleep does.
func (h *Host) Wake() { h.readdress(func() {}) }

func (h *Host) readdress(change func()) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	h.eachHop(func(s nextHops, _ *node) { delete(s, h.addr6) })
	change()
	h.addr6 = netip.Addr{}
	if h.stack != IPv4Only {
		network := h.id
		if h.up != nil {
			network = h.up.id
		}
		h.addr6 = ipv6(network, h.id+1)
		h.eachHop(func(s nextHops, next *node) { s[h.addr6] = next })
	}
	for watcher := range h.watchers {
		watcher.Notify()
	}
}

// eachHop visits the networks from the host's own up to the core, each with
// the node on it that leads to the host.
func (h *Host) eachHop(visit func(nextHops, *node)) {
	nd := &h.node
	for ; nd.up != nil; nd = &nd.up.node {
		visit(nd.up.nextHops, nd)
	}
	visit(h.net.sites, nd)
}

// source returns the address from which the host reaches to, or the zero Addr.
func (h *Host) source(to netip.Addr) netip.Addr {
	switch {
	case to.IsLoopback():
		return to
	case to.Is6():
		return h.addr6
	case to.Is4() && h.stack != IPv6Only:
		return h.addr
	}
	return netip.Addr{}
}

func (h *Host) owns(addr netip.Addr) bool { return addr.IsValid() && h.source(addr) == addr }

// Addrs implements [underlay.Network].
func (h *Host) Addrs() (addrs []netip.Prefix) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if h.stack != IPv6Only {
		bits := 24
		if h.up != nil {
			bits = h.up.lan.Bits()
		}
		addrs = append(addrs, netip.PrefixFrom(h.addr, bits))
	}
	if h.addr6.IsValid() {
		addrs = append(addrs, netip.PrefixFrom(h.addr6, 64))
	}
	return addrs
}

// Changes implements [underlay.Network].
func (h *Host) Changes(ctx context.Context) <-chan struct{} {
	watcher := task.NewSignal()
	h.net.locked(func() { h.watchers[watcher] = true })
	context.AfterFunc(ctx, func() { h.net.locked(func() { delete(h.watchers, watcher) }) })
	return watcher
}

// Resolve implements [underlay.Network], from what [Net.SetName] was told.
func (h *Host) Resolve(_ context.Context, name string) (addrs []netip.Addr, err error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if name == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	}
	h.net.locked(func() { addrs = slices.Clone(h.net.names[strings.ToLower(name)]) })
	if len(addrs) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return addrs, nil
}

// Trace implements [underlay.Network]. Each probe makes an entry in routers, but
// they are not tapped and are never lost by chance.
func (h *Host) Trace(ctx context.Context, to netip.AddrPort, hops int) []netip.Addr {
	routers, wait := h.trace(to, hops)
	if !task.Sleep(ctx, wait) {
		return nil
	}
	return routers
}

func (h *Host) trace(to netip.AddrPort, hops int) (routers []netip.Addr, wait time.Duration) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	source := h.source(to.Addr())
	if !source.IsValid() || h.owns(to.Addr()) {
		return nil, 0
	}
	for ttl := 1; ttl <= hops && !h.udpBlocked; ttl++ {
		p := route{sender: h, from: netip.AddrPortFrom(source, freePort(n, h.sockets)), to: to, ttl: ttl}
		if p.climb() == Expired {
			routers = append(routers, p.diedAt)
		}
	}
	if i := slices.IndexFunc(routers, underlay.Public); i >= 0 {
		return routers[:i+1], n.latency + 2*h.latency
	}
	if len(routers) < hops {
		return routers, underlay.TraceTimeout
	}
	return routers, 2 * (LANLatency + h.latency)
}

// freePort draws an ephemeral port that is not taken.
func freePort[T any](n *Net, taken map[uint16]*T) uint16 {
	for {
		if port := n.portIn(32768, 60999); taken[port] == nil {
			return port
		}
	}
}
