package simnet

import (
	"net/netip"
	"time"
)

const defaultTTL = 64

// A route is a packet's header and its progress through the tree. The packet
// climbs when it is sent and descends when it arrives, so two that cross on the
// way find each other's entries in the routers.
type route struct {
	sender   *Host
	from, to netip.AddrPort // as translated so far
	ttl      int
	tcp      bool

	turn     *Router    // the LAN on which it stops climbing; nil for the core
	diedAt   netip.Addr // the router at which the TTL ran out
	receiver *Host      // set by a descent that succeeds
}

// climb carries the packet up to the network that has its destination.
// Delivered means that nothing has stopped it yet.
func (p *route) climb() Fate {
	to := p.to.Addr()
	for r := p.sender.up; r != nil; r = r.up {
		if r.lan.Contains(to) || r.nextHops[to] != nil {
			p.turn = r
			return Delivered
		}
		if to == r.addr {
			return Filtered
		}
		if p.ttl--; p.ttl <= 0 {
			p.diedAt = r.gateway(to)
			return Expired
		}
		if !r.outbound(p) {
			return Filtered
		}
	}
	hops := p.sender.net.coreHops
	if p.ttl <= hops {
		p.diedAt = netip.AddrFrom4([4]byte{198, 19, 0, byte(p.ttl)})
		if to.Is6() {
			p.diedAt = ipv6(0, p.ttl)
		}
		return Expired
	}
	p.ttl -= hops
	return Delivered
}

// next returns the node at which the descent begins, or nil.
func (p *route) next() *node { return p.sender.net.nextHopsOf(p.turn)[p.to.Addr()] }

// descend carries the packet down to a host.
func (p *route) descend() Fate {
	nd := p.next()
	for nd != nil && nd.router != nil {
		if !nd.router.inbound(p) {
			return Filtered
		}
		if p.ttl--; p.ttl <= 0 {
			return Expired
		}
		nd = nd.router.nextHops[p.to.Addr()]
	}
	if nd == nil || !nd.host.owns(p.to.Addr()) {
		return NoRoute
	}
	p.receiver = nd.host
	return Delivered
}

// delay returns the time from climb to descent.
func (p *route) delay() time.Duration {
	if p.turn != nil {
		return p.sender.latency + LANLatency
	}
	return p.sender.latency + p.sender.net.latency
}
