// Package offload does in software what a kernel leaves to a network card: it cuts
// runs of segments into packets, joins packets into runs, and fills checksums in.
package offload

import (
	"encoding/binary"
	"iter"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
)

// Sizes, numbers and offsets of the protocols.
const (
	ipv4Size, ipv6Size, tcpSize, udpSize = 20, 40, 20, 8
	protocolTCP, protocolUDP             = 6, 17
	tcpSumOffset, udpSumOffset           = 16, 6
	tcpFlagsOffset                       = 13
	tcpFIN, tcpPSH, tcpACK               = 0x01, 0x08, 0x10
	tcpECE, tcpCWR                       = 0x40, 0x80

	// maxHeaders bounds the IP and transport headers of a run.
	maxHeaders = 256
)

var be = binary.BigEndian

// A Frame is an IP packet, or a run: one set of headers before the payloads of
// several TCP segments or UDP datagrams. A literal that sets Packet is a finished packet.
type Frame struct {
	Packet []byte
	// segment is the size of each payload but the last, or 0 if there is one.
	segment int
	// unsummed is the header whose checksum is left to fill in. Every run has one.
	unsummed transport
}

// A transport says where in a packet its TCP or UDP header lies. The zero value is none.
type transport struct {
	protocol   uint8
	start, end int
}

// transportAt returns the header that begins at start, if it fits.
func transportAt(packet []byte, protocol uint8, start int) transport {
	end := start + udpSize
	if protocol == protocolTCP && len(packet) >= start+tcpSize {
		end = start + int(packet[start+12]>>4)*4
	}
	if end > min(len(packet), maxHeaders) || protocol != protocolUDP && (protocol != protocolTCP || end < start+tcpSize) {
		return transport{}
	}
	return transport{protocol, start, end}
}

// findTransport finds only the header that follows an IP header with no options,
// extensions or fragments. The packet has the size that it states.
func findTransport(packet []byte) transport {
	const fragmentBits = 0x3fff
	switch {
	case packet[0] == 0x45 && be.Uint16(packet[6:])&fragmentBits == 0:
		return transportAt(packet, packet[9], ipv4Size)
	case isIPv6(packet):
		return transportAt(packet, packet[6], ipv6Size)
	}
	return transport{}
}

func isIPv6(packet []byte) bool { return packet[0]>>4 == 6 }

// Trim returns the IP packet at the start of b without what pads it, or nil if there is none.
func Trim(b []byte) []byte {
	size := 0
	switch {
	case len(b) >= ipv4Size && b[0]>>4 == 4:
		size = int(be.Uint16(b[2:]))
	case len(b) >= ipv6Size && isIPv6(b):
		size = ipv6Size + int(be.Uint16(b[4:]))
	}
	if size < ipv4Size || size > len(b) {
		return nil
	}
	return b[:size]
}

func (t transport) sumOffset() int {
	if t.protocol == protocolTCP {
		return tcpSumOffset
	}
	return udpSumOffset
}

func (t transport) sumField(packet []byte) []byte { return packet[t.start+t.sumOffset():] }

// pseudoSum returns the sum of the pseudo-header.
func (t transport) pseudoSum(packet []byte) uint16 {
	addresses := packet[12:ipv4Size]
	if isIPv6(packet) {
		addresses = packet[8:ipv6Size]
	}
	return checksum.Checksum(addresses, checksum.Combine(uint16(t.protocol), uint16(len(packet)-t.start)))
}

func (t transport) fillSum(packet []byte) {
	be.PutUint16(t.sumField(packet), t.pseudoSum(packet))
	finishSum(packet[t.start:], t.sumOffset())
}

func (t transport) sumIsRight(packet []byte) bool {
	return checksum.Checksum(packet[t.start:], t.pseudoSum(packet)) == 0xffff
}

// finishSum sums b, whose checksum field holds the sum of the pseudo-header so far.
func finishSum(b []byte, field int) {
	sum := ^checksum.Checksum(b, 0)
	if sum == 0 && field == udpSumOffset {
		sum = 0xffff // to UDP, 0 means that there is none
	}
	be.PutUint16(b[field:], sum)
}

// stateSize makes the headers agree with the packet's size.
func (t transport) stateSize(packet []byte) {
	if isIPv6(packet) {
		be.PutUint16(packet[4:], uint16(len(packet)-ipv6Size))
	} else {
		be.PutUint16(packet[2:], uint16(len(packet)))
		be.PutUint16(packet[10:], 0)
		be.PutUint16(packet[10:], ^checksum.Checksum(packet[:t.start], 0))
	}
	if t.protocol == protocolUDP {
		be.PutUint16(packet[t.start+4:], uint16(len(packet)-t.start))
	}
}

// Count returns how many packets f stands for.
func (f *Frame) Count() int {
	if f.segment == 0 {
		return 1
	}
	return (len(f.Packet) - f.unsummed.end + f.segment - 1) / f.segment
}

// Largest returns the size of the largest of them.
func (f *Frame) Largest() int {
	if f.segment == 0 {
		return len(f.Packet)
	}
	return f.unsummed.end + f.segment
}

// Size returns their size in all.
func (f *Frame) Size() int { return len(f.Packet) + (f.Count()-1)*f.unsummed.end }

// Narrow has a run of TCP cut into packets of at most size bytes. It leaves any other frame alone.
func (f *Frame) Narrow(size int) {
	if f.segment > 0 && f.unsummed.protocol == protocolTCP && size > f.unsummed.end {
		f.segment = min(f.segment, size-f.unsummed.end)
	}
}

// Unsummed reports whether the checksums are left to fill in, and a [Joiner] could do so.
func (f *Frame) Unsummed() bool {
	return f.unsummed != transport{} && f.unsummed == findTransport(f.Packet)
}

// Cut yields the packets of f, with their checksums if sum is true. It copies no
// payload: each packet's headers are written over the end of the one before.
func (f *Frame) Cut(sum bool) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) { f.cut(sum, yield) }
}

func (f *Frame) cut(sum bool, yield func([]byte) bool) {
	t := f.unsummed
	if f.segment == 0 {
		if sum && t != (transport{}) {
			t.fillSum(f.Packet)
		}
		yield(f.Packet)
		return
	}
	var saved [maxHeaders]byte
	headers := saved[:copy(saved[:], f.Packet[:t.end])]
	for i, count := 0, f.Count(); i < count; i++ {
		packet := f.Packet[i*f.segment:]
		packet = packet[:min(len(packet), t.end+f.segment)]
		copy(packet, headers)
		if !isIPv6(packet) {
			be.PutUint16(packet[4:], be.Uint16(headers[4:])+uint16(i))
		}
		t.stateSize(packet)
		if tcp := packet[t.start:]; t.protocol == protocolTCP {
			be.PutUint32(tcp[4:], be.Uint32(tcp[4:])+uint32(i*f.segment))
			if i > 0 {
				tcp[tcpFlagsOffset] &^= tcpCWR
			}
			if i < count-1 {
				tcp[tcpFlagsOffset] &^= tcpFIN | tcpPSH
			}
		}
		if sum {
			t.fillSum(packet)
		}
		if !yield(packet) {
			return
		}
	}
}
