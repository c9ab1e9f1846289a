package userspace

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// A packet is an IP packet, read as far as a router must. One that is malformed has no addresses.
type packet struct {
	whole    []byte
	from, to netip.Addr
	protocol tcpip.TransportProtocolNumber
	payload  []byte // nil in a fragment
}

func readPacket(b []byte) packet {
	p := packet{whole: b}
	var ip header.Network
	if v4 := header.IPv4(b); v4.IsValid(len(b)) {
		if ip, p.protocol = v4, v4.TransportProtocol(); !v4.More() && v4.FragmentOffset() == 0 {
			p.payload = v4.Payload()
		}
	} else if v6 := header.IPv6(b); v6.IsValid(len(b)) {
		ip, p.protocol, p.payload = v6, v6.TransportProtocol(), v6.Payload()
		if fragment := header.IPv6Fragment(p.payload); v6.NextHeader() == header.IPv6FragmentHeader && fragment.IsValid() {
			p.protocol, p.payload = fragment.TransportProtocol(), nil
		}
	} else {
		return p
	}
	p.from, p.to = addrPort(ip.SourceAddress(), 0).Addr(), addrPort(ip.DestinationAddress(), 0).Addr()
	return p
}

// isICMP reports whether p is a whole ICMP message of the type for its version of IP.
func (p packet) isICMP(v4 header.ICMPv4Type, v6 header.ICMPv6Type) bool {
	switch {
	case len(p.payload) < header.ICMPv4MinimumSize:
		return false
	case p.to.Is4():
		return p.protocol == header.ICMPv4ProtocolNumber && header.ICMPv4(p.payload).Type() == v4
	}
	return p.protocol == header.ICMPv6ProtocolNumber && header.ICMPv6(p.payload).Type() == v6
}

func (p packet) isEcho() bool { return p.isICMP(header.ICMPv4Echo, header.ICMPv6EchoRequest) }

func (p packet) isICMPError() bool {
	return p.isICMP(header.ICMPv4DstUnreachable, header.ICMPv6DstUnreachable) || p.isICMP(header.ICMPv4DstUnreachable, header.ICMPv6PacketTooBig)
}
