package policy

import (
	"encoding/binary"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// maxExtensions is how many IPv6 extension headers a packet may have.
	maxExtensions = 8

	extHopByHop    protocol = 0
	extRouting     protocol = 43
	extFragment    protocol = 44
	extAuth        protocol = 51
	extDestination protocol = 60

	tcpHeaderLen = 20
	// leadLen is the size of a UDP or ICMP header, and how much of any header
	// an ICMP error is sure to quote.
	leadLen = 8

	tcpFIN, tcpSYN, tcpRST, tcpACK = 0x01, 0x02, 0x04, 0x10
)

// A role is what a packet can be to a flow.
type role uint8

const (
	roleAny      role = iota // it may open a flow, or belong to one
	roleOpener               // never a reply: a SYN, or an ICMP request
	roleError                // an ICMP error, which quotes a packet of the flow
	roleFragment             // a fragment after the first, which shows no ports
)

// A header is the part of a packet that rules look at.
type header struct {
	addrs            []byte // the source and then the destination
	payload          []byte // what follows the headers that have been read
	fragmentID       uint32
	protocol         protocol
	srcPort, dstPort uint16 // for an echo, its identifier twice
	flags            uint8  // of TCP
	role             role
	fragmented       bool

	repeated bool     // the packet has been judged before
	account  *account // in which it was counted, if any
}

func (h *header) is4() bool   { return len(h.addrs) == 8 }
func (h *header) src() []byte { return h.addrs[:len(h.addrs)/2] }
func (h *header) dst() []byte { return h.addrs[len(h.addrs)/2:] }

// readAddresses returns the size that the packet claims, or -1 if it is not IP.
func (h *header) readAddresses(p []byte) (size int) {
	switch {
	case len(p) >= ipv4.HeaderLen && p[0]>>4 == ipv4.Version:
		if n := int(p[0]&0xf) * 4; n < ipv4.HeaderLen || n > len(p) {
			return -1
		}
		h.addrs = p[12:ipv4.HeaderLen]
		return int(binary.BigEndian.Uint16(p[2:]))
	case len(p) >= ipv6.HeaderLen && p[0]>>4 == ipv6.Version:
		h.addrs = p[8:ipv6.HeaderLen]
		return ipv6.HeaderLen + int(binary.BigEndian.Uint16(p[4:]))
	}
	return -1
}

// readRest follows readAddresses. A quoted packet may be cut short.
func (h *header) readRest(p []byte, quoted bool) (reason Reason) {
	if h.is4() {
		reason = h.readIPv4(p)
	} else {
		reason = h.readIPv6(p)
	}
	if reason != pass || h.role == roleFragment {
		return reason
	}
	return h.readTransport(quoted)
}

func (h *header) readIPv4(p []byte) Reason {
	const moreFragments, offsetMask = 0x2000, 0x1fff
	size, fragment := int(p[0]&0xf)*4, binary.BigEndian.Uint16(p[6:])
	h.protocol, h.payload = protocol(p[9]), p[size:]
	if size > ipv4.HeaderLen {
		if reason := checkOptions(p[ipv4.HeaderLen:size]); reason != pass {
			return reason
		}
	}
	if fragment&(moreFragments|offsetMask) == 0 {
		return pass
	}
	return h.fragment(uint32(p[9])<<16|uint32(binary.BigEndian.Uint16(p[4:])), int(fragment&offsetMask)*8)
}

func checkOptions(options []byte) Reason {
	const end, padding, looseRoute, strictRoute = 0, 1, 131, 137
	for len(options) > 0 && options[0] != end {
		switch {
		case options[0] == padding:
			options = options[1:]
		case options[0] == looseRoute || options[0] == strictRoute:
			return sourceRouted
		case len(options) < 2 || options[1] < 2 || int(options[1]) > len(options):
			return malformed
		default:
			options = options[options[1]:]
		}
	}
	return pass
}

func (h *header) readIPv6(p []byte) Reason {
	h.protocol, h.payload = protocol(p[6]), p[ipv6.HeaderLen:]
	for n := 0; h.protocol.isExtension() && h.role != roleFragment; n++ {
		kind, ext := h.protocol, h.payload
		if n == maxExtensions || len(ext) < 8 {
			return malformed
		}
		size := 8 + 8*int(ext[1])
		switch h.protocol = protocol(ext[0]); {
		case kind == extRouting && ext[3] != 0: // segments left
			return sourceRouted
		case kind == extAuth:
			size = 8 + 4*int(ext[1])
		case kind == extFragment:
			size = 8
			if h.fragmented || h.fragment(binary.BigEndian.Uint32(ext[4:]), int(binary.BigEndian.Uint16(ext[2:])&^7)) != pass {
				return malformed
			}
		}
		if size > len(ext) {
			return malformed
		}
		h.payload = ext[size:]
	}
	return pass
}

func (p protocol) isExtension() bool {
	return p == extHopByHop || p == extRouting || p == extFragment || p == extAuth || p == extDestination
}

// fragment refuses one that could rewrite the TCP header of the first (RFC 1858).
func (h *header) fragment(id uint32, offset int) Reason {
	h.fragmented, h.fragmentID = true, id
	if offset == 0 {
		return pass
	}
	if h.role = roleFragment; h.protocol == protoTCP && offset < tcpHeaderLen {
		return malformed
	}
	return pass
}

func (h *header) readTransport(quoted bool) Reason {
	p := h.payload
	switch h.protocol {
	case protoTCP, protoUDP:
		if len(p) < leadLen {
			return malformed
		}
		h.srcPort, h.dstPort = binary.BigEndian.Uint16(p), binary.BigEndian.Uint16(p[2:])
		if h.protocol == protoUDP || quoted {
			return pass
		}
		if len(p) < tcpHeaderLen {
			return malformed
		}
		if h.flags = p[13]; h.flags&(tcpSYN|tcpACK) == tcpSYN {
			h.role = roleOpener
		}
	case protoICMP, protoICMPv6:
		if len(p) < leadLen || h.is4() != (h.protocol == protoICMP) {
			return malformed
		}
		h.readICMP(p)
	}
	return pass
}

func (h *header) readICMP(p []byte) {
	if h.protocol == protoICMP {
		h.role = icmpRole(ipv4.ICMPType(p[0]))
	} else {
		h.role = icmpv6Role(ipv6.ICMPType(p[0]))
	}
	id := binary.BigEndian.Uint16(p[4:])
	h.protocol, h.srcPort, h.dstPort, h.payload = protoICMP, id, id, p[leadLen:]
}

func icmpRole(t ipv4.ICMPType) role {
	switch t {
	case ipv4.ICMPTypeEchoReply, ipv4.ICMPTypeTimestampReply:
		return roleAny
	case ipv4.ICMPTypeDestinationUnreachable, ipv4.ICMPTypeTimeExceeded, ipv4.ICMPTypeParameterProblem:
		return roleError
	default:
		return roleOpener
	}
}

func icmpv6Role(t ipv6.ICMPType) role {
	switch {
	case t == ipv6.ICMPTypeEchoReply:
		return roleAny
	case t < ipv6.ICMPTypeEchoRequest:
		return roleError
	}
	return roleOpener
}
