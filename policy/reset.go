package policy

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip"
	wire "gvisor.dev/gvisor/pkg/tcpip/header"

	"tunneld/identity"
)

const (
	// A filter makes resetBurst resets at once, and then resetRate a second.
	resetRate, resetBurst = 1000, 1000
	resetHopLimit         = 64
)

// Reset takes a packet that was refused on its way to or from a peer. It returns the
// TCP reset with which to tell the sender, or nil if there is to be none.
//
// Only a SYN gets one, or a segment of a connection that is no longer allowed. Any other
// may be of a connection that the filter has forgotten, and will take up again.
func (f *Filter) Reset(peer identity.ID, packet []byte) []byte {
	var h header
	if h.readAddresses(packet) != len(packet) || h.readRest(packet, false) != pass ||
		h.protocol != protoTCP || h.fragmented || h.flags&tcpRST != 0 || !h.unicast() {
		return nil
	}
	if h.role != roleOpener && (h.flags&tcpACK == 0 || !f.revoked(peer, &h)) || !f.resets.Allow() {
		return nil
	}
	return h.reset()
}

func (h *header) unicast() bool {
	src, _ := netip.AddrFromSlice(h.src())
	dst, _ := netip.AddrFromSlice(h.dst())
	return src.IsGlobalUnicast() && dst.IsGlobalUnicast()
}

func (f *Filter) revoked(id identity.ID, h *header) bool {
	v := f.view.Load()
	p := v.peer(&id)
	if p == nil {
		return false
	}
	for _, sender := range [...]side{local, remote} {
		var key flowKey
		key.set(h, sender)
		table := v.tableFor(p, h, sender)
		table.Lock()
		known := table.flows[key]
		refused := known != nil && !known.allowed
		table.Unlock()
		if known != nil {
			return refused
		}
	}
	return false
}

// reset answers a segment as a closed port would (RFC 9293, section 3.10.7.1).
func (h *header) reset() []byte {
	fields := wire.TCPFields{SrcPort: h.dstPort, DstPort: h.srcPort, DataOffset: tcpHeaderLen, Flags: tcpRST}
	if h.role == roleOpener {
		fields.Flags |= tcpACK
		fields.AckNum = binary.BigEndian.Uint32(h.payload[4:]) + 1 + uint32(h.dataLen())
	} else {
		fields.SeqNum = binary.BigEndian.Uint32(h.payload[8:])
	}
	from, to := tcpip.AddrFromSlice(h.dst()), tcpip.AddrFromSlice(h.src())
	var packet []byte
	if h.is4() {
		packet = make([]byte, ipv4.HeaderLen+tcpHeaderLen)
		ip := wire.IPv4(packet)
		ip.Encode(&wire.IPv4Fields{TotalLength: uint16(len(packet)), TTL: resetHopLimit, Protocol: uint8(protoTCP), SrcAddr: from, DstAddr: to})
		ip.SetChecksum(^ip.CalculateChecksum())
	} else {
		packet = make([]byte, ipv6.HeaderLen+tcpHeaderLen)
		wire.IPv6(packet).Encode(&wire.IPv6Fields{
			PayloadLength: tcpHeaderLen, HopLimit: resetHopLimit, TransportProtocol: wire.TCPProtocolNumber, SrcAddr: from, DstAddr: to,
		})
	}
	segment := wire.TCP(packet[len(packet)-tcpHeaderLen:])
	segment.Encode(&fields)
	segment.SetChecksum(^segment.CalculateChecksum(wire.PseudoHeaderChecksum(wire.TCPProtocolNumber, from, to, tcpHeaderLen)))
	return packet
}
