package policy

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func eachVersion(t *testing.T, test func(t *testing.T, me, you netip.Addr)) {
	t.Run("IPv4", func(t *testing.T) { test(t, self.IPv4, friend.IPv4) })
	t.Run("IPv6", func(t *testing.T) { test(t, self.IPv6, friend.IPv6) })
}

func TestOnlyRepliesComeBack(t *testing.T) {
	eachVersion(t, func(t *testing.T, me, you netip.Addr) {
		f := filterAt(t, self, allow("self", "friend", "*"))
		for _, c := range [][2][]byte{
			{udp(me, 40000, you, 53), udp(you, 53, me, 40000)},
			{tcp(me, 700, you, 22, tcpSYN), tcp(you, 22, me, 700, tcpSYN|tcpACK)},
			{icmp(me, you, 8, 128, nil), icmp(you, me, 0, 129, nil)},
			{ipPacket(me, you, 47, nil), ipPacket(you, me, 47, nil)},
		} {
			assert.Equal(t, noRule, f.in(friend, c[1]))
			assert.Equal(t, pass, f.out(friend, c[0]))
			assert.Equal(t, pass, f.in(friend, c[1]))
		}
		assert.Equal(t, noRule, f.in(friend, tcp(you, 22, me, 700, tcpSYN)))
		assert.Equal(t, noRule, f.in(friend, icmp(you, me, 8, 128, nil)))
		assert.Equal(t, pass, f.in(friend, icmp(you, me, 3, 2, udp(me, 40000, you, 53))))
		assert.Equal(t, unrelatedError, f.in(friend, icmp(you, me, 3, 2, udp(me, 40001, you, 53))))
	})
}

func TestFragmentsFollowTheirFirst(t *testing.T) {
	eachVersion(t, func(t *testing.T, me, you netip.Addr) {
		f := filterAt(t, self, allow("friend", "self", "udp:53"))
		assert.Equal(t, pass, f.in(friend, udpFragment(you, me, 1, 0, segment(9, 53, 0))))
		assert.Equal(t, noRule, f.in(friend, udpFragment(you, me, 2, 0, segment(9, 54, 0))))
		assert.Equal(t, pass, f.in(friend, udpFragment(you, me, 1, 1200, []byte("rest"))))
		assert.Equal(t, strayFragment, f.in(friend, udpFragment(you, me, 2, 1200, segment(9, 53, 0))))
		assert.Equal(t, malformed, f.in(friend, udpFragment(you, me, 3, 0, []byte{0, 9})))
	})
}

func TestExtensionHeaders(t *testing.T) {
	f := filterAt(t, self, allow("friend", "self", "tcp:80"))
	behind := func(kind protocol, segmentsLeft byte, port uint16) Reason {
		return f.in(friend, ipPacket(friend.IPv6, self.IPv6, kind, append([]byte{6, 0, 0, segmentsLeft, 0, 0, 0, 0}, segment(9, port, tcpSYN)...)))
	}
	assert.Equal(t, pass, behind(extDestination, 0, 80))
	assert.Equal(t, noRule, behind(extHopByHop, 0, 22))
	assert.Equal(t, sourceRouted, behind(extRouting, 1, 80))
}

func TestAChangeAppliesToOpenFlows(t *testing.T) {
	f, before := filterAt(t, self, allow("friend", "self", "tcp:22")), allow("*", "*", "*")
	request, reply := tcp(friend.IPv4, 700, self.IPv4, 22, tcpACK), tcp(self.IPv4, 22, friend.IPv4, 700, tcpACK)
	assert.Equal(t, pass, f.in(friend, request))
	f.Set(Compile(mustParse(t, allow("self", "friend", "*")), testSession()))
	assert.Equal(t, revoked, f.out(friend, reply))
	assert.Equal(t, revoked, f.in(friend, request))
	f.Set(Compile(mustParse(t, before), testSession()))
	assert.Equal(t, pass, f.out(friend, reply))
}

func TestAFirstPolicyKnowsWhoOpenedAConnection(t *testing.T) {
	eachVersion(t, func(t *testing.T, me, you netip.Addr) {
		// Going by the ports alone, each could be taken for a connection of ours.
		for _, ports := range [][2]uint16{{40000, 50051}, {700, 2049}, {22, 50051}} {
			f, yours, mine := newFilter(), ports[0], ports[1]
			t.Cleanup(f.Close)
			assert.Equal(t, pass, f.in(friend, tcp(you, yours, me, mine, tcpSYN)))
			assert.Equal(t, pass, f.out(friend, tcp(me, mine, you, yours, tcpSYN|tcpACK)))
			f.Set(Compile(mustParse(t, allow("self", "friend", "*")), testSession()))
			assert.Equal(t, revoked, f.out(friend, tcp(me, mine, you, yours, tcpACK)), ports)
			assert.Equal(t, revoked, f.in(friend, tcp(you, yours, me, mine, tcpACK)), ports)
		}
	})
}

func TestAnUnaskedReplyOpensNothing(t *testing.T) {
	eachVersion(t, func(t *testing.T, me, you netip.Addr) {
		f := filterAt(t, self, allow("self", "friend", "tcp:22"))
		assert.Equal(t, pass, f.in(friend, tcp(you, 22, me, 50051, tcpACK)))
		for flags := range 256 {
			if flags&(tcpSYN|tcpACK) == tcpSYN {
				assert.Equal(t, noRule, f.in(friend, tcp(you, 22, me, 50051, byte(flags))))
			}
		}
		assert.Equal(t, noRule, f.in(friend, tcp(you, 23, me, 50051, tcpACK)))
		assert.Equal(t, noRule, f.in(friend, udp(you, 22, me, 50051)))
	})
}

func TestTheCacheAgreesWithTheTable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table flowTable
		defer table.close()
		for range 200 {
			key := flowKey{ports: [2]uint16{9, rapid.Uint16Range(0, 20).Draw(t, "port")}}
			key.addrs[remote][0] = rapid.ByteRange(0, 2).Draw(t, "address")
			switch rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				table.put(self.ID, flow{key: key})
			case 1:
				table.remove(key)
			}
			require.Same(t, table.flows[key], table.get(&key))
		}
	})
}

func TestConnectionsOutliveARestart(t *testing.T) {
	rule := allow("self", "friend", "tcp:22")
	request, reply := tcp(self.IPv4, 40000, friend.IPv4, 22, tcpACK), tcp(friend.IPv4, 22, self.IPv4, 40000, tcpACK)
	assert.Equal(t, pass, filterAt(t, self, rule).out(friend, request))
	assert.Equal(t, pass, filterAt(t, self, rule).in(friend, reply))
	assert.Equal(t, pass, filterAt(t, friend, rule).in(self, request))
	assert.Equal(t, pass, filterAt(t, friend, rule).out(self, reply))
	backwards := allow("friend", "self", "*")
	assert.Equal(t, noRule, filterAt(t, friend, backwards).out(self, reply))
	assert.Equal(t, noRule, filterAt(t, self, rule).in(friend, tcp(friend.IPv4, 22, self.IPv4, 80, tcpACK)))
}

func TestFlowsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, me, you := filterAt(t, self, allow("self", "friend", "*")), self.IPv4, friend.IPv4
		f.out(friend, udp(me, 700, you, 53))
		f.out(friend, tcp(me, 700, you, 22, tcpACK))
		f.in(friend, tcp(you, 22, me, 700, tcpACK))
		time.Sleep(24 * time.Hour)
		assert.Equal(t, noRule, f.in(friend, udp(you, 53, me, 700)))
		assert.Equal(t, pass, f.in(friend, tcp(you, 22, me, 700, tcpACK)))
		time.Sleep(6 * 24 * time.Hour)
		assert.Equal(t, noRule, f.in(friend, tcp(you, 22, me, 700, tcpACK)))
	})
}

func TestAPeerFillsOnlyItsShare(t *testing.T) {
	f := filterAt(t, self, allow("self", "friend", "udp:53")+allow("friend", "self", "udp:9"))
	f.out(friend, udp(self.IPv4, 700, friend.IPv4, 53))
	for port := range uint16(2 * maxFlows) {
		assert.Equal(t, pass, f.in(friend, udp(friend.IPv4, port, self.IPv4, 9)))
	}
	assert.Len(t, f.view.Load().peers.Get(friend.ID).table.flows, maxFlows+1)
	assert.Equal(t, pass, f.in(friend, udp(friend.IPv4, 53, self.IPv4, 700)))
}

func TestRoutersAndExits(t *testing.T) {
	rules := allow("self", "192.168.5.0/24", "udp:9") + allow("self", "internet", "udp:9")
	f := filterAt(t, router, rules)
	for to, want := range map[string]Reason{
		"192.168.5.9": pass, "198.51.100.7": pass, "10.1.1.1": noRule, "10.200.0.4": noRule,
		"192.168.6.1": wrongDestination, "169.254.1.1": wrongDestination, "127.0.0.1": wrongDestination,
		"10.200.0.2": wrongDestination, "10.200.9.9": wrongDestination,
	} {
		assert.Equal(t, want, f.in(self, udp(self.IPv4, 700, ip(to), 9)), to)
	}
	for _, p := range []*Policy{nil, mustParse(t, rules)} {
		f := filterAt(t, self, "")
		f.Set(Compile(p, testSession()))
		for _, far := range []netip.Addr{printer, website} {
			assert.Equal(t, notAReply, f.in(router, udp(far, 9, self.IPv4, 700)))
			assert.Equal(t, pass, f.out(router, udp(self.IPv4, 700, far, 9)))
			assert.Equal(t, pass, f.in(router, udp(far, 9, self.IPv4, 700)))
			assert.Equal(t, pass, f.in(router, icmp(router.IPv4, self.IPv4, 3, 2, udp(self.IPv4, 700, far, 9))))
			assert.Equal(t, wrongSource, f.in(friend, udp(far, 9, self.IPv4, 700)))
		}
		assert.Equal(t, wrongSource, f.in(router, udp(friend.IPv4, 9, self.IPv4, 700)))
		assert.Equal(t, wrongSource, f.in(router, udp(ip("10.200.9.9"), 9, self.IPv4, 700)))
	}
}

func TestGuests(t *testing.T) {
	rule := allow("phone", "self", "udp:9")
	gateway, target := filterAt(t, router, rule), filterAt(t, self, rule)
	request, reply := udp(phone.IPv4, 700, self.IPv4, 9), udp(self.IPv4, 9, phone.IPv4, 700)
	assert.Equal(t, noRule, gateway.out(phone, reply))
	assert.Equal(t, []Reason{pass, pass, pass}, []Reason{gateway.in(phone, request), gateway.out(self, request), target.in(router, request)})
	assert.Equal(t, []Reason{pass, pass, pass}, []Reason{target.out(router, reply), gateway.in(self, reply), gateway.out(phone, reply)})
	assert.Equal(t, noRule, gateway.in(phone, udp(phone.IPv4, 700, friend.IPv4, 9)))
	assert.Equal(t, wrongSource, gateway.in(phone, udp(router.IPv4, 700, self.IPv4, 9)))
	assert.Equal(t, wrongSource, target.in(friend, request))
}

func FuzzTrack(f *testing.F) {
	f.Add(tcp(friend.IPv4, 700, self.IPv4, 22, tcpSYN))
	f.Add(udpFragment(friend.IPv6, self.IPv6, 1, 0, segment(9, 53, 0)))
	f.Add(icmp(friend.IPv6, self.IPv6, 3, 2, udp(self.IPv6, 700, friend.IPv6, 53)))
	f.Fuzz(func(t *testing.T, p []byte) {
		assert.False(t, filterAt(t, self, "").Inbound(friend.ID, p), "an empty policy allows nothing")
	})
}
