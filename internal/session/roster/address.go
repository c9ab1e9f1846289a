package roster

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
)

// Lengths of prefixes.
const (
	widestRange    = 8
	narrowestRange = 30
	range6Bits     = 64
)

// quietBlocks are the parts of 10.0.0.0/8, by second byte, that the defaults of
// common software leave free. Around them lie those of AWS, Azure and Kube-OVN
// (0 to 16), Weave and k3s (32 to 47), Mullvad (from 64), CRI-O and Podman (from
// 85), Kubernetes' services (96 to 111) and Google Cloud (from 128). Docker,
// libvirt and Tailscale use other private blocks.
var quietBlocks = []struct{ first, last byte }{{20, 31}, {52, 63}, {76, 83}}

// DrawRange returns a random /16 of the quiet blocks that overlaps none of local,
// or failing that, one that does not [Clash].
func DrawRange(local []netip.Prefix) (netip.Prefix, error) {
	var free, covered []netip.Prefix
	for _, block := range quietBlocks {
		for second := block.first; second <= block.last; second++ {
			p := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, second}), 16)
			if !slices.ContainsFunc(local, p.Overlaps) {
				free = append(free, p)
			} else if _, clashes := Clash(p, local); !clashes {
				covered = append(covered, p)
			}
		}
	}
	for _, choices := range [][]netip.Prefix{free, covered} {
		if len(choices) > 0 {
			return choices[mathrand.IntN(len(choices))], nil
		}
	}
	return netip.Prefix{}, errors.New("this machine has a network in every range that tunneld chooses from; " +
		"choose a free one with --range, such as 172.29.0.0/16")
}

// Clash returns one of a machine's networks that is part or all of the range p.
// A wider one is no clash, since the longer prefix wins.
func Clash(p netip.Prefix, local []netip.Prefix) (network netip.Prefix, found bool) {
	if i := slices.IndexFunc(local, func(network netip.Prefix) bool { return within(network, p) }); i >= 0 {
		return local[i], true
	}
	return netip.Prefix{}, false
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
	if network, clashes := Clash(p, avoid); clashes {
		return fmt.Errorf("the range %s overlaps %s, which this machine already routes; choose another with --range", p, network)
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
		return 0, fmt.Errorf("%w: every address in %s is taken; to free one, ask an admin to run `tunneld members remove`", ErrFull, s.ranges.v4)
	}
	offset := s.lastAddress%size + 1
	for s.addrs.has(Member{offset: offset}) {
		offset = offset%size + 1
	}
	return offset, nil
}

// NameServer returns the address, which no member has, at which containers, guests and
// sites ask the member that they are behind.
func (r *Roster) NameServer() netip.Addr { return r.ranges.v4.Addr() }

// SetAddress gives a member one address, of either range, and the other that goes with it.
func (r *Roster) SetAddress(key identity.Key, id identity.ID, addr netip.Addr, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	offset := r.ranges.offsetOf(addr.Unmap())
	v4, v6 := r.ranges.at(offset)
	holder, taken := r.ByAddr(addr)
	switch {
	case !ok:
		return nil, ErrNoMember
	case holder.ID == id:
		return r, nil
	case m.Guest != nil:
		return nil, fmt.Errorf("%s is a guest, whose addresses are fixed in its file; remove it, and add it again", m.Name)
	case offset == 0 || offset > r.ranges.size() || addr.Unmap() != v4 && addr != v6:
		first, _ := r.ranges.at(1)
		last, _ := r.ranges.at(r.ranges.size())
		return nil, fmt.Errorf("no member of this session can have %s; choose an address from %s to %s", addr, first, last)
	case taken:
		return nil, fmt.Errorf("%s has %s; choose another address, or first give that member another", holder.Name, addr)
	}
	m.offset, m.addressSet = offset, r.nextStamp()
	return r.commit(key, now, m.event(EventAddress, fmt.Sprintf("%s, was %s", v4, m.IPv4)), m.encode())
}
