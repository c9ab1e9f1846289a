package policy

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip"
	wire "gvisor.dev/gvisor/pkg/tcpip/header"
)

// carrying returns a segment with size bytes of data, sequence number 100 and acknowledgement 200.
func carrying(size int, src netip.Addr, srcPort uint16, dst netip.Addr, dstPort uint16, flags byte) []byte {
	body := append(segment(srcPort, dstPort, flags), make([]byte, size)...)
	be.PutUint32(body[4:], 100)
	be.PutUint32(body[8:], 200)
	body[12] = tcpHeaderLen / 4 << 4
	return ipPacket(src, dst, protoTCP, body)
}

func TestADeniedSYNGetsAReset(t *testing.T) {
	f := filterAt(t, self, "")
	for from, to := range map[netip.Addr]netip.Addr{self.IPv4: friend.IPv4, self.IPv6: friend.IPv6} {
		syn := carrying(3, from, 40000, to, 22, tcpSYN)
		require.False(t, f.Outbound(friend.ID, syn))
		reset := f.Reset(friend.ID, syn)
		var h header
		require.Len(t, reset, h.readAddresses(reset))
		require.Equal(t, pass, h.readRest(reset, false))
		assert.Equal(t, append(to.AsSlice(), from.AsSlice()...), h.addrs)
		s := wire.TCP(h.payload)
		assert.Equal(t, []uint32{22, 40000, tcpRST | tcpACK, 104}, []uint32{uint32(h.srcPort), uint32(h.dstPort), uint32(h.flags), s.AckNumber()})
		assert.True(t, s.IsChecksumValid(tcpip.AddrFromSlice(h.src()), tcpip.AddrFromSlice(h.dst()), 0, 0))
		assert.Nil(t, f.Reset(friend.ID, reset))
	}
}

func TestOnlyARevokedConnectionIsReset(t *testing.T) {
	f := filterAt(t, self, allow("self", "friend", "tcp:22"))
	require.True(t, f.Outbound(friend.ID, tcp(self.IPv4, 40000, friend.IPv4, 22, tcpSYN)))
	f.Set(Compile(new(Policy), testSession()))
	data := carrying(5, self.IPv4, 40000, friend.IPv4, 22, tcpACK)
	require.Equal(t, revoked, f.out(friend, data))
	assert.EqualValues(t, 200, wire.TCP(wire.IPv4(f.Reset(friend.ID, data)).Payload()).SequenceNumber())

	for name, packet := range map[string][]byte{
		"a reset":               tcp(self.IPv4, 40000, friend.IPv4, 22, tcpRST|tcpACK),
		"a reset with SYN":      tcp(self.IPv4, 40001, friend.IPv4, 22, tcpRST|tcpSYN),
		"an unknown connection": tcp(self.IPv4, 40002, friend.IPv4, 22, tcpACK),
		"UDP":                   udp(self.IPv4, 40000, friend.IPv4, 22),
		"multicast":             tcp(self.IPv4, 40000, ip("224.0.0.1"), 22, tcpSYN),
	} {
		require.False(t, f.Outbound(friend.ID, packet), name)
		assert.Nil(t, f.Reset(friend.ID, packet), name)
	}
}

func TestResetsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, syn := filterAt(t, self, ""), tcp(self.IPv4, 40000, friend.IPv4, 22, tcpSYN)
		flood := func() (resets int) {
			for range 2 * resetBurst {
				resets += min(1, len(f.Reset(friend.ID, syn)))
			}
			return resets
		}
		assert.Equal(t, resetBurst, flood())
		time.Sleep(time.Second / 2)
		assert.Equal(t, resetRate/2, flood())
	})
}

func FuzzReset(f *testing.F) {
	f.Add(tcp(self.IPv4, 40000, friend.IPv4, 22, tcpSYN))
	f.Add(tcp(self.IPv6, 40000, friend.IPv6, 22, tcpSYN))
	f.Fuzz(func(t *testing.T, packet []byte) {
		filter := newFilter()
		reset := filter.Reset(friend.ID, packet)
		assert.LessOrEqual(t, len(reset), len(packet))
		assert.Nil(t, filter.Reset(friend.ID, reset))
	})
}
