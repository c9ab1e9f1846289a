package userspace

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var addr, prefix = netip.MustParseAddr, netip.MustParsePrefix

func TestWhereARouterLeads(t *testing.T) {
	var rs routes
	subnets := map[netip.Prefix]netip.Prefix{
		prefix("172.16.0.0/12"): prefix("172.16.0.0/12"), prefix("172.20.0.16/28"): prefix("198.18.7.32/28"),
		prefix("fd01::/64"): prefix("fd02::/64"), prefix("10.9.0.0/24"): prefix("127.0.0.0/24"),
	}
	rs.set(t.Context(), subnets, true)
	for from, want := range map[string]string{"172.20.0.19": "198.18.7.35", "172.20.0.33": "172.20.0.33", "fd01::9": "fd02::9", "203.0.113.9": "203.0.113.9"} {
		to, err := rs.find(addr(from)).destination(addr(from))
		require.NoError(t, err, from)
		assert.Equal(t, addr(want), to)
	}
	for _, to := range []string{"10.9.0.1", "127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "0.0.0.1", "::", "169.254.1.1", "fe80::1", "224.0.0.1", "255.255.255.255"} {
		_, err := rs.find(addr(to)).destination(addr(to))
		assert.ErrorIs(t, err, errOffLimits, to)
	}
	assert.True(t, isBroadcast(prefix("192.168.1.2/24"), addr("192.168.1.255")))
	assert.False(t, isBroadcast(prefix("192.168.1.2/31"), addr("192.168.1.3")))

	kept, moved, exit := rs.find(addr("172.16.0.1")), rs.find(addr("fd01::9")), rs.find(addr("203.0.113.9"))
	subnets[prefix("fd01::/64")] = prefix("fd03::/64")
	rs.set(t.Context(), subnets, false)
	assert.NoError(t, kept.ctx.Err())
	assert.Error(t, moved.ctx.Err())
	assert.Error(t, exit.ctx.Err())
	_, err := rs.find(addr("203.0.113.9")).destination(addr("203.0.113.9"))
	assert.ErrorIs(t, err, errOffLimits)
}

func TestWhatARouterHoldsIsBoundedForOneSourceAndForAll(t *testing.T) {
	var s Stack
	device, err := s.Open([]netip.Prefix{prefix("10.0.0.1/24")}, 1280)
	require.NoError(t, err)
	defer device.Close()
	require.NoError(t, s.Route(nil, true))
	router := s.device.Load().transit.Load()
	for held, limit := range map[*shares]int{&router.connections: maxRouted, &router.handshakes: maxRoutedHandshakes, &router.pings: maxPings} {
		source := addr("10.0.0.2")
		var last func()
		for _, want := range []int{limit / 4, limit / 4, limit / 4, limit / 4, 0} {
			taken := 0
			for give, ok := held.take(source); ok; give, ok = held.take(source) {
				taken, last = taken+1, give
			}
			assert.Equal(t, want, taken)
			source = source.Next()
		}
		last()
		_, ok := held.take(source)
		assert.True(t, ok)
	}
}

func FuzzPacket(f *testing.F) {
	f.Add([]byte("\x45\x00\x00\x1c\x00\x00\x00\x00\x40\x01\x00\x00\x0a\x00\x00\x02\x0a\x01\x00\x09\x08\x00\x00\x00\x00\x01\x00\x01"))
	f.Add(append([]byte("\x60\x00\x00\x00\x00\x08\x3a\x40"), append(make([]byte, 32), "\x80\x00\x00\x00\x00\x01\x00\x01"...)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		if request := readPacket(b); request.isEcho() {
			reply := readPacket(echoReply(request))
			assert.Equal(t, []netip.Addr{request.to, request.from}, []netip.Addr{reply.from, reply.to})
			assert.False(t, reply.isEcho())
		}
	})
}
