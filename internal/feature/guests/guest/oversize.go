package guest

import (
	"iter"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// The functions here take packets over the MTU, which the filter has found whole.

const (
	// quoted is how much of a packet an ICMP error returns. With its own headers
	// that stays under the 576 bytes that every IPv4 host takes.
	quoted   = 512
	hopLimit = 64
)

func mayFragment(packet []byte) bool {
	return header.IPVersion(packet) == header.IPv4Version && header.IPv4(packet).Flags()&header.IPv4FlagDontFragment == 0
}

// fragments cuts an IPv4 packet, which may be a fragment itself. Each piece is
// lent until the next.
func fragments(packet header.IPv4) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		head, body := packet[:packet.HeaderLength()], packet[packet.HeaderLength():]
		room, piece := (MTU-len(head))&^7, make(header.IPv4, 0, MTU)
		for start := 0; start < len(body); start += room {
			flags, end := packet.Flags(), min(start+room, len(body))
			if end < len(body) {
				flags |= header.IPv4FlagMoreFragments
			}
			piece = append(append(piece[:0], head...), body[start:end]...)
			piece.SetFlagsFragmentOffset(flags, packet.FragmentOffset()+uint16(start))
			piece.SetTotalLength(uint16(len(piece)))
			piece.SetChecksum(0)
			piece.SetChecksum(^piece.CalculateChecksum())
			if !yield(piece) {
				return
			}
		}
	}
}

// appendTooBig appends the ICMP error that tells a packet's sender the MTU. It
// comes from the packet's destination, so that filters take it for the guest's.
func appendTooBig(b, packet []byte) []byte {
	if header.IPVersion(packet) == header.IPv4Version {
		return append(b, tooBig4(packet)...)
	}
	return append(b, tooBig6(packet)...)
}

func tooBig4(packet header.IPv4) []byte {
	reply := make(header.IPv4, header.IPv4MinimumSize+header.ICMPv4MinimumSize+quoted)
	reply.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(reply)), TTL: hopLimit, Protocol: uint8(header.ICMPv4ProtocolNumber),
		SrcAddr: packet.DestinationAddress(), DstAddr: packet.SourceAddress(),
	})
	reply.SetChecksum(^reply.CalculateChecksum())
	icmp := header.ICMPv4(reply.Payload())
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(header.ICMPv4FragmentationNeeded)
	icmp.SetMTU(MTU)
	copy(icmp.Payload(), packet)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	return reply
}

func tooBig6(packet header.IPv6) []byte {
	const size = header.ICMPv6MinimumSize + quoted
	from, to := packet.DestinationAddress(), packet.SourceAddress()
	reply := make(header.IPv6, header.IPv6MinimumSize+size)
	reply.Encode(&header.IPv6Fields{
		PayloadLength: size, HopLimit: hopLimit, TransportProtocol: header.ICMPv6ProtocolNumber, SrcAddr: from, DstAddr: to,
	})
	icmp := header.ICMPv6(reply.Payload())
	icmp.SetType(header.ICMPv6PacketTooBig)
	icmp.SetMTU(MTU)
	copy(icmp.Payload(), packet)
	icmp.SetChecksum(header.ICMPv6Checksum(header.ICMPv6ChecksumParams{Header: icmp, Src: from, Dst: to}))
	return reply
}
