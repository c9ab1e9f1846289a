package policy

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// connect makes a TCP connection from a port of self to one of friend.
func (f *Filter) connect(from, to uint16) {
	f.out(friend, tcp(self.IPv4, from, friend.IPv4, to, tcpSYN))
	f.in(friend, tcp(friend.IPv4, to, self.IPv4, from, tcpSYN|tcpACK))
	f.out(friend, tcp(self.IPv4, from, friend.IPv4, to, tcpACK))
}

func TestFlowsInUseOutliveAFlood(t *testing.T) {
	me, you := self.IPv4, friend.IPv4
	for name, short := range map[string]func(f *Filter, port uint16){
		"datagrams": func(f *Filter, port uint16) { f.out(friend, udp(me, port, you, 53)) },
		"exchanges": func(f *Filter, port uint16) {
			for range 5 {
				f.out(friend, udp(me, port, you, 53))
				f.in(friend, udp(you, 53, me, port))
			}
		},
		"unanswered SYNs": func(f *Filter, port uint16) { f.out(friend, tcp(me, port, you, 80, tcpSYN)) },
		"closed connections": func(f *Filter, port uint16) {
			f.connect(port, 80)
			f.out(friend, tcp(me, port, you, 80, tcpFIN|tcpACK))
			f.in(friend, tcp(you, 80, me, port, tcpFIN|tcpACK))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const busy, slow, quiet, connections = 700, 701, 22, maxFlows / 2
				f := filterAt(t, self, allow("self", "friend", "*"))
				for port := range uint16(connections) {
					f.connect(port, quiet)
				}
				f.out(friend, udp(me, slow, you, 5004))
				time.Sleep(20 * time.Second)
				f.out(friend, udp(me, busy, you, 5004))
				for port := range uint16(5 * maxFlows) { // 1,000 a second
					short(f, port)
					if port%50 == 0 {
						require.Equal(t, pass, f.in(friend, udp(you, 5004, me, busy)))
					}
					if port%20_000 == 0 {
						require.Equal(t, pass, f.in(friend, udp(you, 5004, me, slow)))
					}
					time.Sleep(time.Millisecond)
				}
				for port := range uint16(connections) {
					require.Equal(t, pass, f.in(friend, tcp(you, quiet, me, port, tcpACK)))
				}
			})
		})
	}
}

func TestDeadConnectionsLeaveRoomForNewFlows(t *testing.T) {
	f := filterAt(t, self, allow("self", "friend", "*"))
	for port := range uint16(2 * maxFlows) {
		f.connect(port, 80)
	}
	for port := range uint16(maxFlows / 8) {
		f.out(friend, udp(self.IPv4, port, friend.IPv4, 53))
	}
	for port := range uint16(maxFlows / 8) {
		require.Equal(t, pass, f.in(friend, udp(friend.IPv4, 53, self.IPv4, port)))
	}
}

func TestAFloodEvictsOnlyItsOwnersFlows(t *testing.T) {
	t.Run("a guest beside its gateway", func(t *testing.T) {
		f := filterAt(t, self, allow("*", "self", "udp:9"))
		f.in(router, udp(router.IPv4, 700, self.IPv4, 9))
		for port := range uint16(2 * maxFlows) {
			require.Equal(t, pass, f.in(router, udp(phone.IPv4, port, self.IPv4, 9)))
		}
		assert.Equal(t, pass, f.out(router, udp(self.IPv4, 9, router.IPv4, 700)))
	})
	t.Run("two members that reach a guest", func(t *testing.T) {
		f := filterAt(t, router, allow("*", "phone", "udp:9"))
		f.out(phone, udp(self.IPv4, 700, phone.IPv4, 9))
		for port := range uint16(2 * maxFlows) {
			require.Equal(t, pass, f.out(phone, udp(friend.IPv4, port, phone.IPv4, 9)))
		}
		assert.Equal(t, pass, f.in(phone, udp(phone.IPv4, 9, self.IPv4, 700)))
	})
}

func TestAnEvictedFlowIsCountedAsSuch(t *testing.T) {
	f := filterAt(t, self, allow("self", "friend", "udp:53"))
	request, reply := udp(self.IPv4, 0, friend.IPv4, 53), udp(friend.IPv4, 53, self.IPv4, 0)
	for port := range uint16(7 * maxFlows) {
		f.out(friend, udp(self.IPv4, port, friend.IPv4, 53))
		if port >= maxFlows {
			require.Equal(t, evicted, f.in(friend, reply))
		}
	}
	assert.Equal(t, noRule, f.in(friend, udp(friend.IPv4, 54, self.IPv4, 0)))
	assert.Equal(t, []Reason{pass, pass}, []Reason{f.out(friend, request), f.in(friend, reply)})
}

func TestAFloodOfFlowsDoesNotAllocate(t *testing.T) {
	f, packet, port := filterAt(t, self, allow("self", "friend", "udp:53")), udp(self.IPv4, 0, friend.IPv4, 53), uint16(0)
	open := func() {
		port++
		be.PutUint16(packet[20:], port)
		f.Outbound(friend.ID, packet)
	}
	for range 2 * maxFlows {
		open()
	}
	assert.Zero(t, testing.AllocsPerRun(maxFlows, open))
}
