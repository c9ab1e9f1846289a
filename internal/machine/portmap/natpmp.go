package portmap

import (
	"context"
	"encoding/binary"
	"net/netip"
	"time"
)

// NAT-PMP: RFC 6886, section 3. jackpal/go-nat-pmp opens sockets of its own,
// which would lack the underlay's mark.
const (
	pmpVersion     = 0
	pmpAddress     = 0
	pmpMapUDP      = 1
	pmpHeaderSize  = 8
	pmpAddressSize = 12
	pmpMapSize     = 16
)

type natPMP struct{ router }

func (natPMP) String() string { return "NAT-PMP" }

func (p natPMP) probe(ctx context.Context) error {
	_, err := p.askAddress(ctx)
	return err
}

func (p natPMP) acquire(ctx context.Context, wish netip.AddrPort) (lease, error) {
	address, err := p.askAddress(ctx)
	if err != nil {
		return lease{}, err
	}
	mapping, err := p.askMap(ctx, wish.Port(), lifetime)
	if err != nil {
		return lease{}, err
	}
	return parsePMPLease(address, mapping)
}

func (p natPMP) release(ctx context.Context) error {
	reply, err := p.askMap(ctx, 0, 0)
	if err != nil {
		return err
	}
	return pmpResult(reply)
}

func (p natPMP) askAddress(ctx context.Context) ([]byte, error) {
	return p.ask(ctx, controlPort, []byte{pmpVersion, pmpAddress}, isPMPAddressReply)
}

func (p natPMP) askMap(ctx context.Context, wish uint16, life time.Duration) ([]byte, error) {
	return p.ask(ctx, controlPort, p.mapRequest(wish, life), p.isMapReply)
}

func (p natPMP) mapRequest(wish uint16, life time.Duration) []byte {
	b := binary.BigEndian.AppendUint16([]byte{pmpVersion, pmpMapUDP, 0, 0}, p.port)
	b = binary.BigEndian.AppendUint16(b, wish)
	return binary.BigEndian.AppendUint32(b, uint32(life/time.Second))
}

func isPMPReply(b []byte, opcode byte, size int) bool {
	return len(b) >= size && b[0] == pmpVersion && b[1] == replyBit|opcode
}

// isPMPRefusal allows for routers that send no more than the header.
func isPMPRefusal(b []byte, opcode byte) bool {
	return isPMPReply(b, opcode, pmpHeaderSize) && pmpResult(b) != nil
}

func isPMPAddressReply(b []byte) bool {
	return isPMPReply(b, pmpAddress, pmpAddressSize) || isPMPRefusal(b, pmpAddress)
}

func (p natPMP) isMapReply(b []byte) bool {
	return isPMPReply(b, pmpMapUDP, pmpMapSize) && binary.BigEndian.Uint16(b[8:]) == p.port || isPMPRefusal(b, pmpMapUDP)
}

func pmpResult(b []byte) error {
	if result := binary.BigEndian.Uint16(b[2:]); result != 0 {
		return refusal(int(result), map[int]string{2: notAllowed, 3: offline, 4: full})
	}
	return nil
}

// parsePMPLease takes what isPMPAddressReply and isMapReply have accepted.
func parsePMPLease(address, mapping []byte) (lease, error) {
	if err := pmpResult(mapping); err != nil {
		return lease{}, err
	}
	var addr netip.Addr // a mapping with no address is still one to release
	if pmpResult(address) == nil {
		addr = netip.AddrFrom4([4]byte(address[8:]))
	}
	return lease{netip.AddrPortFrom(addr, binary.BigEndian.Uint16(mapping[10:])), readSeconds(mapping[12:]), readEpoch(mapping[4:])}, nil
}
