package mux

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/seal"
)

// A testRouter routes by longest prefix.
type testRouter struct {
	mu     sync.Mutex
	routes map[identity.ID][]netip.Prefix
}

func (r *testRouter) set(id identity.ID, prefixes ...netip.Prefix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.routes[id] = prefixes
}

func (*testRouter) Branched(netip.Addr) bool { return false }

func (r *testRouter) Prefixes(id identity.ID) []netip.Prefix {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.routes[id]
}

func (r *testRouter) Route(dst netip.Addr) (owner identity.ID, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	best := -1
	for id, prefixes := range r.routes {
		for _, p := range prefixes {
			if p.Contains(dst) && p.Bits() > best {
				owner, best = id, p.Bits()
			}
		}
	}
	return owner, best >= 0
}

// A testDevice passes packets by channel, and allocates nothing. What comes out
// is each packet's number.
type testDevice struct {
	tun.Device
	in     chan []byte
	out    chan uint32
	errs   chan error
	events chan tun.Event
	closed chan struct{}
}

func (d *testDevice) File() *os.File           { return nil }
func (d *testDevice) MTU() (int, error)        { return 1280, nil }
func (d *testDevice) BatchSize() int           { return 1 }
func (d *testDevice) Events() <-chan tun.Event { return d.events }

func (d *testDevice) Close() error {
	close(d.closed)
	close(d.events)
	return nil
}

func (d *testDevice) Read(bufs [][]byte, sizes []int, offset int) (int, error) {
	select {
	case p := <-d.in:
		sizes[0] = copy(bufs[0][offset:], p)
		return 1, nil
	case err := <-d.errs:
		return 0, err
	case <-d.closed:
		return 0, os.ErrClosed
	}
}

func (d *testDevice) Write(bufs [][]byte, _ int) (int, error) {
	for _, buf := range bufs {
		select {
		case d.out <- binary.BigEndian.Uint32(buf[len(buf)-4:]):
		case <-d.closed:
			return 0, os.ErrClosed
		}
	}
	return len(bufs), nil
}

func numberedPacket(src, dst netip.Addr, number uint32) []byte {
	start := []byte{0x60, 0, 0, 0, 0, 4, 253, 64}
	if src.Is4() {
		start = []byte{0x45, 0, 0, 24, 0, 0, 0, 0, 64, 253, 0, 0}
	}
	return binary.BigEndian.AppendUint32(slices.Concat(start, src.AsSlice(), dst.AsSlice()), number)
}

// A tunnelKind is what a node keeps when it restarts.
type tunnelKind struct {
	speaks Header
	queues int // with none, its device moves only finished packets
	fit    int // the largest datagram that its path carries, if there is one
}

// A tunnelNode is a Tunnel, and its own Filter and Network.
type tunnelNode struct {
	Network
	*Tunnel
	t      *testing.T
	net    *testNet
	key    identity.Key
	addr   netip.Addr
	routes *testRouter
	dev    *testDevice
	kernel *testKernel
	tunnelKind

	denyIn, denyOut atomic.Bool
	heardFrom       atomic.Pointer[tunnelNode]
	other           *tunnelNode
	// divert sees each datagram, and returns true for those it takes.
	divert atomic.Pointer[func(datagram []byte) bool]
}

func (n *tunnelNode) Outbound(identity.ID, []byte) bool { return !n.denyOut.Load() }

func (n *tunnelNode) Inbound(from identity.ID, _ []byte) bool {
	if from == n.other.key.ID() {
		n.heardFrom.Store(n.other)
	}
	return !n.denyIn.Load()
}

func (n *tunnelNode) Send(to identity.ID, datagrams [][]byte) {
	divert := n.divert.Load()
	if divert == nil {
		n.Network.Send(to, datagrams)
		return
	}
	for i, d := range datagrams {
		if !(*divert)(d) {
			n.Network.Send(to, datagrams[i:i+1])
		}
	}
}

func (n *tunnelNode) Fit(_ identity.ID, size int) int { return min(size, cmp.Or(n.fit, size)) }

// keys returns those that n seals with.
func (n *tunnelNode) keys() *seal.Keys { return n.peer(n.other.key.ID()).sendingKeys() }

func (n *tunnelNode) drops(why tally.Reason) int { return int(n.counters.Drops[why].Load()) }

func isInitiation(d []byte) bool { return d[0] == 1 }
func isResponse(d []byte) bool   { return d[0] == 2 }
func isSealed(d []byte) bool     { return d[0] == 4 }

// lose drops the next messages that match, and returns how many are still to go.
func (n *tunnelNode) lose(count int32, match func([]byte) bool) *atomic.Int32 {
	left := new(atomic.Int32)
	left.Store(count)
	n.divert.Store(new(func(d []byte) bool { return match(d) && left.Load() > 0 && left.Add(-1) >= 0 }))
	return left
}

// boot starts a node with n's key and addresses, in n's place.
func (n *tunnelNode) boot() *tunnelNode {
	n = &tunnelNode{t: n.t, net: n.net, key: n.key, addr: n.addr, routes: n.routes, other: n.other, tunnelKind: n.tunnelKind}
	n.dev = &testDevice{
		in: make(chan []byte), out: make(chan uint32, 2*maxHeldPackets),
		errs: make(chan error), events: make(chan tun.Event), closed: make(chan struct{}),
	}
	m := n.net.start(n.key, func(c *Config) { n.Network, c.Network = c.Network, n })
	var device tun.Device = n.dev
	if n.queues > 0 {
		n.kernel = newTestKernel(n.dev, n.queues)
		device = n.kernel
	}
	var err error
	n.Tunnel, err = newTunnel(m, TunnelConfig{Device: device, Router: n.routes, Filter: n}, cmp.Or(n.speaks, packetsHeader))
	require.NoError(n.t, err)
	n.t.Cleanup(func() { n.Close() })
	return n
}

func (n *tunnelNode) prefix() netip.Prefix { return netip.PrefixFrom(n.addr, n.addr.BitLen()) }

func (n *tunnelNode) emit(number uint32) { n.dev.in <- numberedPacket(n.addr, n.other.addr, number) }

func (n *tunnelNode) expect(number uint32, within time.Duration) {
	n.t.Helper()
	select {
	case got := <-n.dev.out:
		require.Equal(n.t, number, got)
	case <-time.After(within):
		require.FailNow(n.t, "no packet", "number %d, within %v", number, within)
	}
}

func (n *tunnelNode) expectNothing() {
	n.t.Helper()
	time.Sleep(time.Second)
	require.Empty(n.t, n.dev.out)
}

func tunnelPair(t *testing.T) (leader, follower *tunnelNode) {
	return pairOf(t, tunnelKind{}, tunnelKind{})
}

func pairOf(t *testing.T, leads, follows tunnelKind) (leader, follower *tunnelNode) {
	keys := []identity.Key{identity.NewKey(), identity.NewKey()}
	slices.SortFunc(keys, func(a, b identity.Key) int { return a.ID().Compare(b.ID()) })
	net := newTestNet(t)
	node := func(key identity.Key, addr string) *tunnelNode {
		routes := &testRouter{routes: make(map[identity.ID][]netip.Prefix)}
		return &tunnelNode{t: t, net: net, key: key, addr: netip.MustParseAddr(addr), routes: routes}
	}
	a, b := node(keys[0], "10.200.0.1"), node(keys[1], "10.200.0.2")
	a.routes.set(b.key.ID(), b.prefix())
	b.routes.set(a.key.ID(), a.prefix())
	a.tunnelKind, b.tunnelKind = leads, follows
	a, b = a.boot(), b.boot()
	a.other, b.other = b, a
	return a, b
}
