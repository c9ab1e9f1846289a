// Package segments builds runs of TCP and UDP for tests, and cuts them the plain slow way.
package segments

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"tunneld/internal/wire/offload"
)

// A Run is a payload that is to travel in segments.
type Run struct {
	From, To netip.AddrPort
	UDP      bool
	ID       uint16 // of IPv4
	Seq      uint32
	Flags    header.TCPFlags // besides ACK
	Segment  int
	Payload  []byte
}

// Whole returns the run as one finished packet.
func (r Run) Whole() []byte {
	src, dst := tcpip.AddrFromSlice(r.From.Addr().AsSlice()), tcpip.AddrFromSlice(r.To.Addr().AsSlice())
	protocol, body := header.TCPProtocolNumber, slices.Concat(make([]byte, header.TCPMinimumSize), r.Payload)
	var transport header.Transport
	if r.UDP {
		protocol, body = header.UDPProtocolNumber, body[header.TCPMinimumSize-header.UDPMinimumSize:]
		transport = header.UDP(body)
		header.UDP(body).Encode(&header.UDPFields{SrcPort: r.From.Port(), DstPort: r.To.Port(), Length: uint16(len(body))})
	} else {
		transport = header.TCP(body)
		header.TCP(body).Encode(&header.TCPFields{
			SrcPort: r.From.Port(), DstPort: r.To.Port(), SeqNum: r.Seq, DataOffset: header.TCPMinimumSize, Flags: r.Flags | header.TCPFlagAck,
		})
	}
	sum := ^checksum.Checksum(body, header.PseudoHeaderChecksum(protocol, src, dst, uint16(len(body))))
	if sum == 0 && r.UDP {
		sum = 0xffff
	}
	transport.SetChecksum(sum)

	if r.From.Addr().Is6() {
		ip := make(header.IPv6, header.IPv6MinimumSize)
		ip.Encode(&header.IPv6Fields{PayloadLength: uint16(len(body)), TransportProtocol: protocol, SrcAddr: src, DstAddr: dst})
		return append(ip, body...)
	}
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip) + len(body)), ID: r.ID, Protocol: uint8(protocol), SrcAddr: src, DstAddr: dst})
	ip.SetChecksum(^ip.CalculateChecksum())
	return append(ip, body...)
}

// Packets returns what a network card would make of the run.
func (r Run) Packets() (packets [][]byte) {
	one, left := r, len(r.Payload)
	for one.Payload = range slices.Chunk(r.Payload, r.Segment) {
		one.Flags = r.Flags
		if len(packets) > 0 {
			one.Flags &^= header.TCPFlagCwr
		}
		if left -= len(one.Payload); left > 0 {
			one.Flags &^= header.TCPFlagFin | header.TCPFlagPsh
		}
		packets = append(packets, one.Whole())
		one.ID++
		one.Seq += uint32(r.Segment)
	}
	return packets
}

// Header returns what Linux would put before the run.
func (r Run) Header() offload.Header {
	const needsSum, tcp4, tcp6, udp = 1, 1, 4, 5
	kind, start, size, field := byte(tcp4), header.IPv4MinimumSize, header.TCPMinimumSize, header.TCPChecksumOffset
	if r.From.Addr().Is6() {
		kind, start = tcp6, header.IPv6MinimumSize
	}
	if r.UDP {
		kind, size, field = udp, header.UDPMinimumSize, 6
	}
	h, _ := binary.Append([]byte{needsSum, kind}, binary.NativeEndian, []uint16{uint16(start + size), uint16(r.Segment), uint16(start), uint16(field)})
	return offload.Header(h)
}

// Frame returns the run as a kernel hands it over.
func (r Run) Frame() offload.Frame {
	f, ok := offload.FromKernel(new(r.Header()), r.Whole())
	if !ok {
		panic("segments: no kernel makes such a run")
	}
	return f
}

// Cut returns copies of the finished packets of f.
func Cut(f offload.Frame) (packets [][]byte) {
	for packet := range f.Cut(true) {
		packets = append(packets, slices.Clone(packet))
	}
	return packets
}

// ParseTCP returns a TCP segment as a run of one, and whether its checksum is right.
func ParseTCP(packet []byte) (r Run, ok bool) {
	var ip header.Network = header.IPv4(packet)
	if header.IPVersion(packet) == header.IPv6Version {
		ip = header.IPv6(packet)
	}
	if ip.TransportProtocol() != header.TCPProtocolNumber {
		return r, false
	}
	src, dst, tcp := ip.SourceAddress(), ip.DestinationAddress(), header.TCP(ip.Payload())
	from, _ := netip.AddrFromSlice(src.AsSlice())
	to, _ := netip.AddrFromSlice(dst.AsSlice())
	r = Run{
		From: netip.AddrPortFrom(from, tcp.SourcePort()), To: netip.AddrPortFrom(to, tcp.DestinationPort()),
		Seq: tcp.SequenceNumber(), Segment: len(tcp.Payload()), Payload: tcp.Payload(),
	}
	return r, tcp.IsChecksumValid(src, dst, checksum.Checksum(r.Payload, 0), uint16(len(r.Payload)))
}
