package tun

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"

	"tunneld/internal/wire"
)

// A vnetHeader is the kernel's struct virtio_net_hdr. It comes before each packet,
// and says what is left to do: a checksum to finish, or segments to cut.
type vnetHeader struct {
	flags, kind uint8
	headers     uint16 // a hint of their length
	segment     uint16
	sumStart    uint16
	sumOffset   uint16
}

const (
	vnetHeaderSize = 10
	needsChecksum  = 1

	kindPlain = 0
	kindTCP4  = 1
	kindTCP6  = 4
	kindUDP   = 5
)

// Sizes, numbers and offsets of the protocols.
const (
	ipv4Size, ipv6Size, tcpSize, udpSize = 20, 40, 20, 8
	protocolTCP, protocolUDP             = 6, 17
	tcpSumOffset, udpSumOffset           = 16, 6
	tcpFIN, tcpPSH, tcpCWR               = 0x01, 0x08, 0x80

	// minSegment keeps a peer from having our kernel cut a train into crumbs.
	minSegment = 500
)

var be = binary.BigEndian

func readVnetHeader(b []byte) vnetHeader {
	ne := binary.NativeEndian
	return vnetHeader{b[0], b[1], ne.Uint16(b[2:]), ne.Uint16(b[4:]), ne.Uint16(b[6:]), ne.Uint16(b[8:])}
}

func (h vnetHeader) put(b []byte) {
	b[0], b[1] = h.flags, h.kind
	for i, field := range [...]uint16{h.headers, h.segment, h.sumStart, h.sumOffset} {
		binary.NativeEndian.PutUint16(b[2+2*i:], field)
	}
}

// finishChecksum completes the sum that the kernel began, and reports whether
// the header made sense.
func (h vnetHeader) finishChecksum(packet []byte) bool {
	at := int(h.sumStart) + int(h.sumOffset)
	if at+2 > len(packet) {
		return false
	}
	sum := ^checksum.Checksum(packet[h.sumStart:], 0)
	if sum == 0 && h.sumOffset == udpSumOffset {
		sum = 0xffff // to UDP, 0 means that there is none
	}
	be.PutUint16(packet[at:], sum)
	return true
}

// pseudoSum returns the sum of the pseudo-header for a packet whose transport
// header begins at start.
func pseudoSum(packet []byte, protocol uint16, start int) uint16 {
	addresses := packet[12:ipv4Size]
	if packet[0]>>4 == 6 {
		addresses = packet[8:ipv6Size]
	}
	return checksum.Checksum(addresses, checksum.Combine(protocol, uint16(len(packet)-start)))
}

// plainTCP returns where the TCP header of a train begins, or 0 if packet cannot
// be one: a fragment, or anything but TCP right after the IP header.
func plainTCP(packet []byte) int {
	const fragmentBits = 0x3fff
	switch {
	case len(packet) < wire.MinTrain || len(packet) > wire.MaxTrain:
	case packet[0] == 0x45 && packet[9] == protocolTCP && be.Uint16(packet[6:])&fragmentBits == 0:
		return ipv4Size
	case packet[0]>>4 == 6 && packet[6] == protocolTCP:
		return ipv6Size
	}
	return 0
}

// fitsTrain reports whether what the kernel handed over could travel whole.
func (h vnetHeader) fitsTrain(packet []byte) bool {
	start := plainTCP(packet)
	return (h.kind == kindTCP4 || h.kind == kindTCP6) && start > 0 && start == int(h.sumStart) && h.segment >= minSegment
}

func (h vnetHeader) makeTrain(packet []byte) {
	be.PutUint16(packet[h.sumStart+tcpSumOffset:], h.segment)
}

// openTrain turns a peer's train back into what a kernel takes.
func openTrain(packet []byte) (vnetHeader, bool) {
	start := plainTCP(packet)
	if start == 0 {
		return vnetHeader{}, false
	}
	tcp := packet[start:]
	h := vnetHeader{
		flags: needsChecksum, kind: kindTCP4,
		headers: uint16(start) + uint16(tcp[12]>>4)*4, segment: be.Uint16(tcp[tcpSumOffset:]),
		sumStart: uint16(start), sumOffset: tcpSumOffset,
	}
	if start == ipv6Size {
		h.kind = kindTCP6
	}
	be.PutUint16(tcp[tcpSumOffset:], pseudoSum(packet, protocolTCP, start))
	return h, h.segment >= minSegment
}

// A cutter cuts a run of segments into packets, as a network card would.
type cutter struct {
	vnetHeader
	head, body []byte // the headers, and the payload that is left
	cut        int
	scratch    []byte
}

// load takes a copy of packet. A malformed one yields no segments.
func (c *cutter) load(h vnetHeader, packet []byte) {
	start := int(h.sumStart)
	if start < ipv4Size || len(packet) < start+udpSize || h.segment == 0 || packet[0]>>4 == 6 && start < ipv6Size {
		return
	}
	end := start + udpSize
	h.sumOffset = udpSumOffset
	if h.kind != kindUDP {
		if len(packet) < start+tcpSize {
			return
		}
		end, h.sumOffset = start+max(int(packet[start+12]>>4)*4, tcpSize), tcpSumOffset
	}
	if end < len(packet) {
		c.scratch = append(c.scratch[:0], packet...)
		c.vnetHeader, c.head, c.body, c.cut = h, c.scratch[:end], c.scratch[end:], 0
		if len(packet) < statedSize(packet) {
			c.dropTail()
		}
	}
}

func statedSize(packet []byte) int {
	if packet[0]>>4 == 6 {
		return ipv6Size + int(be.Uint16(packet[4:]))
	}
	return int(be.Uint16(packet[2:]))
}

// dropTail loses the last segment of a run that was too long for our buffer, which
// the kernel cuts short without a word. With a new checksum, half a datagram would
// pass for a whole one, and a FIN would end its stream early.
func (c *cutter) dropTail() {
	c.body = c.body[:len(c.body)-len(c.body)%int(c.segment)]
	if c.kind != kindUDP {
		c.head[c.sumStart:][13] &^= tcpFIN
	}
}

// next writes the next packet to out, and returns its size.
func (c *cutter) next(out []byte) int {
	payload := c.body[:min(len(c.body), int(c.segment))]
	c.body = c.body[len(payload):]
	packet := append(append(out[:0], c.head...), payload...)
	start, transport := int(c.sumStart), packet[c.sumStart:]

	if packet[0]>>4 == 6 {
		be.PutUint16(packet[4:], uint16(len(packet)-ipv6Size))
	} else {
		be.PutUint16(packet[2:], uint16(len(packet)))
		be.PutUint16(packet[4:], be.Uint16(packet[4:])+uint16(c.cut))
		be.PutUint16(packet[10:], 0)
		be.PutUint16(packet[10:], ^checksum.Checksum(packet[:start], 0))
	}
	protocol := uint16(protocolUDP)
	if c.kind == kindUDP {
		be.PutUint16(transport[4:], uint16(len(transport)))
	} else {
		protocol = protocolTCP
		be.PutUint32(transport[4:], be.Uint32(transport[4:])+uint32(c.cut)*uint32(c.segment))
		if c.cut > 0 {
			transport[13] &^= tcpCWR
		}
		if len(c.body) > 0 {
			transport[13] &^= tcpFIN | tcpPSH
		}
	}
	be.PutUint16(transport[c.sumOffset:], pseudoSum(packet, protocol, start))
	c.finishChecksum(packet)
	c.cut++
	return len(packet)
}
