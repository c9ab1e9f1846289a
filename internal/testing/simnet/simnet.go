// Package simnet is a seeded, simulated internet for [testing/synctest] bubbles.
//
// The network is a tree. Its root is the core, and whatever is plugged into
// the core is a site: a public [Host], or a [Router] with all that stands behind
// it. Loss, duplication, jitter and cuts happen between sites; a LAN is perfect.
//
// Make the Net inside the bubble. It keeps no goroutine and needs no closing,
// and every method may be called at any time from any goroutine.
package simnet

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// What a new network is like.
const (
	DefaultLatency  = 20 * time.Millisecond  // one way, between sites
	LANLatency      = 200 * time.Microsecond // one way, within a site
	DefaultCoreHops = 2
	DefaultTimeout  = 30 * time.Second // of an idle entry in a router's table
	LinkMTU         = 1500             // a larger packet fails to be written, but on loopback
)

// A Net is one simulated internet.
type Net struct {
	mu    sync.Mutex // guards everything in the simulation
	seed  uint64
	rand  *rand.Rand
	start time.Time
	clock clock
	spare []*packet

	sites    nextHops
	lastSite int // numbers the public IPv4 addresses
	lastNode int // numbers the IPv6 networks
	names    map[string][]netip.Addr

	latency, jitter   time.Duration
	loss, duplication float64
	coreHops          int
	cuts              map[[2]*node]bool
	stalled           []*pipe // TCP data that waits for a cut to heal

	taps []func(Datagram)
	drop func(Datagram) bool
}

// New returns an empty network. The seed decides every port, loss and delay
// that is left to chance.
func New(seed uint64) *Net {
	n := &Net{
		seed:     seed,
		rand:     rand.New(rand.NewPCG(seed, 0)),
		start:    time.Now(),
		sites:    nextHops{},
		names:    map[string][]netip.Addr{},
		latency:  DefaultLatency,
		coreHops: DefaultCoreHops,
		cuts:     map[[2]*node]bool{},
	}
	n.clock.lock = &n.mu
	return n
}

// Host makes a site of one host, which unless kind is Public stands behind a
// router of its own.
func (n *Net) Host(name string, kind Kind) *Host {
	if kind == Public {
		return n.newHost(name, nil)
	}
	return n.Router(name+"-nat", kind).Host(name)
}

// Router makes a site with no hosts yet. Its LAN is 192.168.1.0/24.
func (n *Net) Router(name string, kind Kind) *Router { return n.newRouter(name, kind, nil) }

// SetName makes a host name resolve to addrs, or with none, fail to.
func (n *Net) SetName(name string, addrs ...netip.Addr) {
	n.locked(func() { n.names[strings.ToLower(name)] = addrs })
}

// SetLatency sets the one-way delay between sites.
func (n *Net) SetLatency(d time.Duration) { n.locked(func() { n.latency = d }) }

// SetJitter adds up to d to each datagram's delay, which reorders them.
func (n *Net) SetJitter(d time.Duration) { n.locked(func() { n.jitter = d }) }

// SetLoss sets the chance, from 0 to 1, that a datagram is lost.
func (n *Net) SetLoss(chance float64) { n.locked(func() { n.loss = chance }) }

// SetDuplication sets the chance, from 0 to 1, that a datagram arrives twice.
func (n *Net) SetDuplication(chance float64) { n.locked(func() { n.duplication = chance }) }

// SetCoreHops sets how many routers lie between any two sites.
func (n *Net) SetCoreHops(hops int) { n.locked(func() { n.coreHops = hops }) }

// Cut silently drops everything between the sites of a and b, until Heal.
func (n *Net) Cut(a, b Place) { n.setCut(a, b, true) }

// Heal undoes Cut. TCP connections go on where they stopped.
func (n *Net) Heal(a, b Place) { n.setCut(a, b, false) }

func (n *Net) setCut(a, b Place, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	one, other := a.site(), b.site()
	n.cuts[[2]*node{one, other}] = cut
	n.cuts[[2]*node{other, one}] = cut
	stalled := n.stalled
	n.stalled = nil
	for _, p := range stalled {
		n.clock.after(n.latency, p.arrive)
	}
}

func (n *Net) isCut(a, b *node) bool { return n.cuts[[2]*node{a.site(), b.site()}] }

func (n *Net) chance(p float64) bool { return p > 0 && n.rand.Float64() < p }

// portIn draws a port from first to last.
func (n *Net) portIn(first, last int) uint16 { return uint16(first + n.rand.IntN(last-first+1)) }

func (n *Net) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}
