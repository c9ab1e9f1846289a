package roster

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/netip"
	"slices"
)

// Lengths of prefixes.
const (
	widestRange    = 8
	narrowestRange = 30
	range6Bits     = 64
)

// DrawRange returns a random /16 in 10.128.0.0/9 that overlaps none of avoid.
func DrawRange(avoid []netip.Prefix) (netip.Prefix, error) {
	for _, i := range mathrand.Perm(128) {
		drawn := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(128 + i)}), 16)
		if !slices.ContainsFunc(avoid, drawn.Overlaps) {
			return drawn, nil
		}
	}
	return netip.Prefix{}, errors.New("this machine already routes every /16 in 10.128.0.0/9; " +
		"choose a free range with --range, such as 172.29.0.0/16")
}

// CheckRange says why members cannot have their addresses in p, if they cannot.
func CheckRange(p netip.Prefix, avoid []netip.Prefix) error {
	if !p.Addr().Is4() || p.Bits() < widestRange || p.Bits() > narrowestRange {
		return fmt.Errorf("the range %s must be an IPv4 network from /%d to /%d, such as 10.200.0.0/16", p, widestRange, narrowestRange)
	}
	private := []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15"}
	if !slices.ContainsFunc(private, func(block string) bool { return within(p, netip.MustParsePrefix(block)) }) {
		return fmt.Errorf("the range %s is not for private use; choose one inside one of %v", p, private)
	}
	if i := slices.IndexFunc(avoid, p.Overlaps); i >= 0 {
		return fmt.Errorf("the range %s overlaps %s, which this machine already routes; choose another with --range", p, avoid[i])
	}
	return nil
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

// drawRange6 returns a unique local /64 (RFC 4193).
func drawRange6() netip.Prefix {
	addr := [16]byte{0xfd}
	rand.Read(addr[1:6])
	return netip.PrefixFrom(netip.AddrFrom16(addr), range6Bits)
}

// ranges are a session's networks. A member has the same offset in both.
type ranges struct{ v4, v6 netip.Prefix }

// size returns the highest offset. The lowest is 1.
func (r ranges) size() uint32 {
	if !r.v4.IsValid() {
		return 0
	}
	return 1<<(32-r.v4.Bits()) - 2
}

func (r ranges) at(offset uint32) (v4, v6 netip.Addr) {
	a4, a6 := r.v4.Addr().As4(), r.v6.Addr().As16()
	binary.BigEndian.PutUint32(a4[:], low32(r.v4.Addr())+offset)
	binary.BigEndian.PutUint32(a6[12:], offset)
	return netip.AddrFrom4(a4), netip.AddrFrom16(a6)
}

// offsetOf undoes at. For other addresses its result means nothing.
func (r ranges) offsetOf(addr netip.Addr) uint32 {
	if addr.Is4() {
		return low32(addr) - low32(r.v4.Addr())
	}
	return low32(addr)
}

func low32(addr netip.Addr) uint32 {
	b := addr.As16()
	return binary.BigEndian.Uint32(b[12:])
}

// freeAddress returns the next unused offset. Going round the range puts off
// the reuse of a removed member's address as long as can be.
func (s *state) freeAddress() (uint32, error) {
	size := s.ranges.size()
	if s.addrs.len() >= int(size) {
		return 0, fmt.Errorf("%w: every address in %s is taken; the host can free one with `tunneld members remove`", ErrFull, s.ranges.v4)
	}
	offset := s.lastAddress%size + 1
	for s.addrs.has(Member{offset: offset}) {
		offset = offset%size + 1
	}
	return offset, nil
}
