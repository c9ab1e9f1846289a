package portmap

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

// The Port Control Protocol: RFC 6887, sections 7 and 11.
const (
	pcpVersion    = 2
	pcpAnnounce   = 0
	pcpMap        = 1
	pcpHeaderSize = 24
	pcpMapSize    = pcpHeaderSize + 36

	replyBit    = 0x80 // of an opcode, in NAT-PMP too
	protocolUDP = 17
)

type pcp struct {
	router
	nonce [12]byte
}

func (pcp) String() string { return "PCP" }

func (p pcp) probe(ctx context.Context) error {
	reply, err := p.ask(ctx, controlPort, p.header(pcpAnnounce, 0), func(b []byte) bool {
		return isPCPReply(b, pcpAnnounce, pcpHeaderSize) || b[0] == pmpVersion
	})
	if err == nil && reply[0] != pcpVersion {
		return errors.New("the router speaks only NAT-PMP")
	}
	return err
}

func (p pcp) acquire(ctx context.Context, wish netip.AddrPort) (lease, error) {
	return p.request(ctx, wish, lifetime)
}

func (p pcp) release(ctx context.Context) error {
	_, err := p.request(ctx, anyAddress(0), 0)
	return err
}

func (p pcp) request(ctx context.Context, wish netip.AddrPort, life time.Duration) (lease, error) {
	reply, err := p.ask(ctx, controlPort, p.mapRequest(wish, life), p.isMapReply)
	if err != nil {
		return lease{}, err
	}
	return parsePCPLease(reply)
}

func (p pcp) header(opcode byte, life time.Duration) []byte {
	client := p.Local.As16()
	return append(binary.BigEndian.AppendUint32([]byte{pcpVersion, opcode, 0, 0}, uint32(life/time.Second)), client[:]...)
}

func (p pcp) mapRequest(wish netip.AddrPort, life time.Duration) []byte {
	b := append(p.header(pcpMap, life), p.nonce[:]...)
	b = append(b, protocolUDP, 0, 0, 0)
	b = binary.BigEndian.AppendUint16(b, p.port)
	b = binary.BigEndian.AppendUint16(b, wish.Port())
	addr := wish.Addr().As16()
	return append(b, addr[:]...)
}

func isPCPReply(b []byte, opcode byte, size int) bool {
	return len(b) >= size && b[0] == pcpVersion && b[1] == replyBit|opcode
}

func (p pcp) isMapReply(b []byte) bool {
	return isPCPReply(b, pcpMap, pcpMapSize) && bytes.Equal(b[24:36], p.nonce[:]) &&
		b[36] == protocolUDP && binary.BigEndian.Uint16(b[40:]) == p.port
}

// parsePCPLease takes what isMapReply has accepted.
func parsePCPLease(b []byte) (lease, error) {
	if result := b[3]; result != 0 {
		return lease{}, refusal(int(result), map[int]string{
			2: notAllowed, 7: offline, 8: full, 10: full, 12: "another NAT stands between it and this machine",
		})
	}
	addr := netip.AddrFrom16([16]byte(b[44:])).Unmap()
	return lease{netip.AddrPortFrom(addr, binary.BigEndian.Uint16(b[42:])), readSeconds(b[4:]), readEpoch(b[8:])}, nil
}

// Why routers refuse.
const (
	notAllowed = "its settings forbid it"
	offline    = "it has no public address"
	full       = "it has no room for another mapping"
)

func refusal(code int, meanings map[int]string) error {
	if meaning, known := meanings[code]; known {
		return fmt.Errorf("the router refuses: %s", meaning)
	}
	return fmt.Errorf("the router refuses with code %d", code)
}
