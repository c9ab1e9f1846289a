package punch

import (
	"net/netip"
	"slices"

	"tunneld/internal/machine/underlay"
)

// secondPortAfter is how many searches for a peer must miss before the second port is tried.
const secondPortAfter = 3

// A secondPort stands in for hard rounds when there is no server. Two nodes behind
// one NAT both want the same outside port, and towards each peer only one gets it.
// The other is given a port that nobody else can see. A new socket has no such
// rival, so whoever introduces us sees it at the port that the peer will see.
type secondPort struct {
	socket socketID // a spare of each peer that was greeted from it; 0 while closed
	until  instant  // greetings leave from it too
}

// greet is want, and tries p at addresses that it may have named itself.
func (m *machine) greet(p *peer, addrs []netip.AddrPort) {
	m.want(p)
	if len(addrs) == 0 && !p.current.proven() { // a relay may have dropped the last Pings
		m.tryRelays(p, promotion)
	}
	if m.needsSecondPort(p) {
		m.second.until = m.now + wantLife
	}
	for _, addr := range addrs[:min(len(addrs), maxCandidates)] {
		addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
		m.greetBy(p, hop{mainSocket, addr})
		if m.now < m.second.until && publicIPv4(addr) {
			m.greetBy(p, hop{m.secondSocket(p), addr})
		}
	}
}

func (m *machine) greetBy(p *peer, h hop) {
	pa, tries := p.find(route{hop: h}), probeTries
	if pa != nil && pa.replied == 0 && m.quotaOf(p).offered.spent(m.now) >= singlePingAfter {
		tries = 1
	}
	if pa != nil && pa.tries > tries {
		return
	}
	if pa != nil && pa.replied > 0 || m.mayPing(p, tries) {
		m.tryBy(p, h, tries)
	}
}

// needsSecondPort reports whether our NAT may be what keeps p away, while another
// peer answers who could introduce us.
func (m *machine) needsSecondPort(p *peer) bool {
	if len(m.servers) > 0 || p.search.count < secondPortAfter || slices.ContainsFunc(m.place.local, publicIPv4) {
		return false
	}
	for _, other := range m.peers {
		if other != p && other.current.proven() {
			return true
		}
	}
	return false
}

// secondSocket returns the second port's socket, and lets paths to p run through it.
func (m *machine) secondSocket(p *peer) socketID {
	if m.second.socket == 0 {
		m.second.socket = m.newSocket()
	}
	if !slices.Contains(p.spares, m.second.socket) {
		p.spares = append(p.spares, m.second.socket)
	}
	return m.second.socket
}

// releaseSpare closes one of p's spare sockets, unless another peer has it too.
func (m *machine) releaseSpare(p *peer, socket socketID) {
	if socket == m.second.socket {
		for _, other := range m.peers {
			if other != p && slices.Contains(other.spares, socket) {
				return
			}
		}
		m.second.socket = 0
	}
	m.emit(closeSocket{socket})
}

func publicIPv4(addr netip.AddrPort) bool { return addr.Addr().Is4() && underlay.Public(addr.Addr()) }
