package policy

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

var (
	ip = netip.MustParseAddr
	be = binary.BigEndian

	printer, website = ip("192.168.5.9"), ip("198.51.100.7")
	router           = Member{
		ID: identity.ID{4}, Name: "router", IPv4: ip("10.200.0.4"), IPv6: ip("fd00::4"),
		Routes: []netip.Prefix{netip.MustParsePrefix("192.168.5.0/24"), netip.MustParsePrefix("10.0.0.0/8")}, Exit: true,
	}
	phone = Member{ID: identity.ID{5}, Name: "phone", IPv4: ip("10.200.0.5"), IPv6: ip("fd00::5"), Gateway: router.ID}
)

func testSession() Session {
	return Session{
		Ranges:  []netip.Prefix{netip.MustParsePrefix("10.200.0.0/16"), netip.MustParsePrefix("fd00::/64")},
		Members: []Member{self, friend, other, router, phone},
		Names:   map[string]identity.ID{"self": self.ID, "friend": friend.ID, "router": router.ID, "phone": phone.ID},
	}
}

func mustParse(t testing.TB, source string) *Policy {
	p, problems := Parse(source)
	require.Empty(t, problems)
	return p
}

func allow(from, to, ports string) string {
	return "[[allow]]\nfrom = ['" + from + "']\nto = ['" + to + "']\nports = ['" + ports + "']\n"
}

func filterAt(t testing.TB, m Member, source string) *Filter {
	f := NewFilter(m.ID)
	t.Cleanup(f.Close)
	f.Set(Compile(mustParse(t, source), testSession()))
	return f
}

func ipPacket(src, dst netip.Addr, proto protocol, body []byte) []byte {
	if src.Is4() {
		return slices.Concat(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(body))), []byte{0, 0, 0, 0, 64, byte(proto), 0, 0}, src.AsSlice(), dst.AsSlice(), body)
	}
	return slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(body))), []byte{byte(proto), 64}, src.AsSlice(), dst.AsSlice(), body)
}

func segment(srcPort, dstPort uint16, flags byte) []byte {
	body := append(be.AppendUint16(be.AppendUint16(nil, srcPort), dstPort), make([]byte, 16)...)
	body[13] = flags
	return body
}

func tcp(src netip.Addr, srcPort uint16, dst netip.Addr, dstPort uint16, flags byte) []byte {
	return ipPacket(src, dst, protoTCP, segment(srcPort, dstPort, flags))
}

func udp(src netip.Addr, srcPort uint16, dst netip.Addr, dstPort uint16) []byte {
	return ipPacket(src, dst, protoUDP, segment(srcPort, dstPort, 0))
}

// icmp takes the type for each version of IP.
func icmp(src, dst netip.Addr, type4, type6 byte, quoted []byte) []byte {
	if src.Is4() {
		return ipPacket(src, dst, protoICMP, append([]byte{type4, 0, 0, 0, 0, 7, 0, 1}, quoted...))
	}
	return ipPacket(src, dst, protoICMPv6, append([]byte{type6, 0, 0, 0, 0, 7, 0, 1}, quoted...))
}

func udpFragment(src, dst netip.Addr, id, offset uint16, body []byte) []byte {
	if src.Is6() {
		return ipPacket(src, dst, extFragment, slices.Concat([]byte{17, 0}, be.AppendUint16(nil, offset|1), be.AppendUint32(nil, uint32(id)), body))
	}
	p := ipPacket(src, dst, protoUDP, body)
	be.PutUint16(p[4:], id)
	be.PutUint16(p[6:], 0x2000|offset/8)
	return p
}

func (f *Filter) in(from Member, p []byte) Reason { return f.judge(&from.ID, remote, p) }
func (f *Filter) out(to Member, p []byte) Reason  { return f.judge(&to.ID, local, p) }
