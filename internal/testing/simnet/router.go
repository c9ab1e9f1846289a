package simnet

import (
	"net/netip"
	"time"
)

// A Kind is how a site meets the internet. No router does hairpinning.
type Kind int

// The kinds behave as a Linux router does.
const (
	Public     Kind = iota // no router at all
	Cone                   // Home, and every UDP port is forwarded to the first host
	Home                   // keeps a socket's port where it can; only replies come in
	Leaky                  // Home, but an unsolicited datagram takes the port for its sender
	Sequential             // a new port for each flow, counted upward from 20000
	Random                 // a random port for each flow
	Web                    // nothing gets out but TCP to port 443
)

func (k Kind) String() string {
	return [...]string{"public", "cone", "home", "leaky", "sequential", "random", "web"}[k]
}

const (
	firstHost       = 10 // the first host on a LAN is x.x.x.10
	firstSequential = 20000
	sequentialPorts = 4000
)

// A Router is a NAT for IPv4 and a stateful firewall for IPv6.
type Router struct {
	node
	kind     Kind
	lan      netip.Prefix
	nextHops nextHops
	leases   int
	forwards map[uint16]*node

	table    table
	sequence int

	backgroundGap  time.Duration // the mean; 0 for no background flows
	nextBackground time.Time
}

func (n *Net) newRouter(name string, kind Kind, up *Router) *Router {
	if kind == Public {
		panic("simnet: Public is not a kind of router")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	r := &Router{
		node:     n.newNode(name),
		kind:     kind,
		lan:      netip.MustParsePrefix("192.168.1.0/24"),
		nextHops: nextHops{},
		forwards: map[uint16]*node{},
		table:    table{timeout: DefaultTimeout},
	}
	r.router = r
	r.table.flush()
	r.plug(up)
	return r
}

// Host puts a new host on the router's LAN.
func (r *Router) Host(name string) *Host { return r.net.newHost(name, r) }

// Router puts another router on the router's LAN.
func (r *Router) Router(name string, kind Kind) *Router { return r.net.newRouter(name, kind, r) }

// WithLAN sets the IPv4 prefix of a LAN that is still empty, and returns r.
func (r *Router) WithLAN(prefix string) *Router {
	r.net.mu.Lock()
	defer r.net.mu.Unlock()
	if r.leases > 0 {
		panic("simnet: the LAN of " + r.name + " is in use")
	}
	r.lan = netip.MustParsePrefix(prefix).Masked()
	return r
}

// Renumber gives the router a new outside address and empties its table. The
// hosts behind it are not told.
func (r *Router) Renumber() {
	r.withTable(func() {
		r.plug(r.up)
		r.table.flush()
	})
}

// Flush empties the table, as a restart does.
func (r *Router) Flush() { r.withTable(r.table.flush) }

// SetTimeout sets how long an idle entry lives.
func (r *Router) SetTimeout(d time.Duration) { r.withTable(func() { r.table.timeout = d }) }

// Forward opens a UDP and TCP port to the first host or router on the LAN.
func (r *Router) Forward(port uint16) { r.net.locked(func() { r.forwards[port] = r.first() }) }

// ForwardTo opens a UDP and TCP port to a host on the LAN.
func (r *Router) ForwardTo(port uint16, h *Host) { r.net.locked(func() { r.forwards[port] = &h.node }) }

// SetBackground has unseen machines on the LAN open new flows at random moments,
// this many a second on average. They take ports and entries in this router.
func (r *Router) SetBackground(perSecond float64) {
	r.withTable(func() {
		r.backgroundGap, r.nextBackground = 0, time.Now()
		if perSecond > 0 {
			r.backgroundGap = time.Duration(float64(time.Second) / perSecond)
		}
	})
}

// Entries returns the number of UDP flows in the table.
func (r *Router) Entries() (count int) {
	r.withTable(func() { count = r.table.idle.Len() })
	return count
}

// PeakEntries returns the most that Entries has ever been.
func (r *Router) PeakEntries() (count int) {
	r.withTable(func() { count = r.table.peak })
	return count
}

func (r *Router) withTable(f func()) {
	r.net.locked(func() {
		r.catchUp()
		f()
	})
}

// catchUp brings the table to the present, so that it needs no timers.
func (r *Router) catchUp() {
	now := time.Now()
	for r.backgroundGap > 0 && !r.nextBackground.After(now) {
		r.table.advance(r.nextBackground)
		r.open(flow{
			local:  netip.AddrPortFrom(r.hostAddr(firstHost-1), r.net.portIn(32768, 60999)),
			remote: netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 19, 255, 1}), r.net.portIn(1, 65535)),
		})
		r.nextBackground = r.nextBackground.Add(time.Duration(r.net.rand.ExpFloat64() * float64(r.backgroundGap)))
	}
	r.table.advance(now)
}

func (r *Router) hostAddr(number int) netip.Addr {
	addr := r.lan.Addr()
	for range number {
		addr = addr.Next()
	}
	return addr
}

func (r *Router) first() *node { return r.nextHops[r.hostAddr(firstHost)] }

func (r *Router) lease() netip.Addr {
	addr := r.hostAddr(firstHost + r.leases)
	if !r.lan.Contains(addr) {
		panic("simnet: the LAN of " + r.name + " is full")
	}
	r.leases++
	return addr
}

// gateway returns the router's own address on the LAN, in the family of like.
func (r *Router) gateway(like netip.Addr) netip.Addr {
	if like.Is6() {
		return ipv6(r.id, 1)
	}
	return r.hostAddr(1)
}
