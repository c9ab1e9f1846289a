package offload

import "encoding/binary"

// A Header is Linux's struct virtio_net_hdr, which comes before each frame on a
// TUN device with offloads, and says what is left to do.
type Header [10]byte

// The fields of a Header, and their values.
const (
	flagsAt, kindAt, headersAt, segmentAt, sumStartAt, sumOffsetAt = 0, 1, 2, 4, 6, 8

	needsSum                                = 1
	kindPacket, kindTCP4, kindTCP6, kindUDP = 0, 1, 4, 5
)

func (h *Header) get(at int) int    { return int(binary.NativeEndian.Uint16(h[at:])) }
func (h *Header) set(at, value int) { binary.NativeEndian.PutUint16(h[at:], uint16(value)) }

// FromKernel returns the frame that h describes, and whether the two make sense.
func FromKernel(h *Header, packet []byte) (Frame, bool) {
	f, start, field := Frame{Packet: packet}, h.get(sumStartAt), h.get(sumOffsetAt)
	if len(packet) == 0 || len(Trim(packet)) != len(packet) {
		return f, false
	}
	switch kind := h[kindAt]; {
	case kind == kindPacket && h[flagsAt]&needsSum == 0:
		return f, true
	case kind == kindPacket:
		if start+field+2 > len(packet) {
			return f, false
		}
		if t := findTransport(packet); t != (transport{}) && t.start == start && t.sumOffset() == field {
			f.unsummed = t
		} else { // that of a packet within this one, for instance
			finishSum(packet[start:], field)
		}
		return f, true
	case start < ipv4Size || isIPv6(packet) && start < ipv6Size:
	case kind == kindUDP:
		f.unsummed = transportAt(packet, protocolUDP, start)
	case kind == kindTCP4, kind == kindTCP6:
		f.unsummed = transportAt(packet, protocolTCP, start)
	}
	if len(packet)-f.unsummed.end > h.get(segmentAt) {
		f.segment = h.get(segmentAt)
	}
	return f, f.unsummed != transport{} && h.get(segmentAt) > 0
}

// ToKernel readies f's packet for a kernel, and returns the header that goes before it.
func (f *Frame) ToKernel() (h Header) {
	t := f.unsummed
	if t == (transport{}) {
		return h
	}
	be.PutUint16(t.sumField(f.Packet), t.pseudoSum(f.Packet))
	h[flagsAt] = needsSum
	h.set(sumStartAt, t.start)
	h.set(sumOffsetAt, t.sumOffset())
	switch {
	case f.segment == 0:
		return h
	case t.protocol == protocolUDP:
		h[kindAt] = kindUDP
	case isIPv6(f.Packet):
		h[kindAt] = kindTCP6
	default:
		h[kindAt] = kindTCP4
	}
	h.set(headersAt, t.end)
	h.set(segmentAt, f.segment)
	return h
}
