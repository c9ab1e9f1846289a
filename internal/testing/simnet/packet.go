package simnet

import (
	"net/netip"
	"time"
)

// A packet is a UDP datagram on its way. Packets and their buffers are reused.
type packet struct {
	route
	event
	payload []byte
	sentAt  time.Time
	sentTo  netip.AddrPort
	sentTTL int
}

func (n *Net) newPacket(r route, payload []byte) *packet {
	var p *packet
	if last := len(n.spare) - 1; last >= 0 {
		p, n.spare = n.spare[last], n.spare[:last]
	} else {
		p = new(packet)
		p.run = p.arrive
	}
	p.route, p.payload = r, append(p.payload[:0], payload...)
	p.sentAt, p.sentTo, p.sentTTL = time.Now(), r.to, r.ttl
	return p
}

func (n *Net) recycle(p *packet) { n.spare = append(n.spare, p) }

// ipSize returns the size of the IP packet that carries a datagram.
func ipSize(payload int, to netip.AddrPort) int {
	if to.Addr().Is4() {
		return payload + 28
	}
	return payload + 48
}

func (p *packet) send() {
	h := p.sender
	if drop := h.net.drop; drop != nil && drop(p.describe(Dropped)) {
		p.end(Dropped)
		return
	}
	if h.owns(p.to.Addr()) {
		p.receiver = h
		p.deliver()
		return
	}
	if h.udpBlocked {
		p.end(Blocked)
		return
	}
	switch fate := p.climb(); {
	case fate != Delivered:
		p.end(fate)
	case p.turn != nil:
		h.net.clock.schedule(&p.event, p.delay())
	default:
		p.cross()
	}
}

// cross exposes the packet to the hazards of the core.
func (p *packet) cross() {
	n, far, size := p.sender.net, p.next(), ipSize(len(p.payload), p.to)
	switch {
	case far == nil:
		p.end(NoRoute)
	case n.isCut(&p.sender.node, far):
		p.end(Severed)
	case !p.sender.site().carries(size) || !far.carries(size):
		p.end(TooBig)
	case n.chance(n.loss):
		p.end(Lost)
	default:
		p.fly()
		if n.chance(n.duplication) {
			twin := n.newPacket(p.route, p.payload)
			twin.sentTTL = p.sentTTL
			twin.fly()
		}
	}
}

func (p *packet) fly() {
	n, delay := p.sender.net, p.delay()
	if n.jitter > 0 {
		delay += time.Duration(n.rand.Int64N(int64(n.jitter)))
	}
	n.clock.schedule(&p.event, delay)
}

// arrive runs when the packet reaches the far site, and once more if the
// receiver has a latency of its own.
func (p *packet) arrive() {
	if p.receiver != nil {
		p.deliver()
		return
	}
	switch fate := p.descend(); {
	case fate != Delivered:
		p.end(fate)
	case p.receiver.udpBlocked:
		p.end(Blocked)
	case p.receiver.latency > 0:
		p.sender.net.clock.schedule(&p.event, p.receiver.latency)
	default:
		p.deliver()
	}
}

func (p *packet) deliver() {
	switch s := p.receiver.sockets[p.to.Port()]; {
	case s == nil:
		p.end(NoSocket)
	case len(s.queue)-s.head >= socketQueue:
		p.end(Overflowed)
	default:
		p.report(Delivered)
		s.queue = append(s.queue, p)
		s.readable.Signal()
	}
}

func (p *packet) end(fate Fate) {
	p.report(fate)
	p.sender.net.recycle(p)
}
