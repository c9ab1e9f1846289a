package policy

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

// watch returns a function that gives what f's watcher was told since it was last called.
func watch(f *Filter) (news func() []string) {
	told := make(chan string, 100)
	f.Watch(func(flow Flow) func(sent, received uint64) {
		told <- fmt.Sprint(flow.From, " ", flow.To.Addr(), " ", flow.Service, " ", flow.Verdict.Allowed, " ", flow.Verdict.Rule)
		return func(sent, received uint64) { told <- fmt.Sprint("ended ", sent, " ", received) }
	})
	return func() (all []string) {
		for len(told) > 0 {
			all = append(all, <-told)
		}
		return all
	}
}

func TestAWatcherSeesAConnectionBeginAndEnd(t *testing.T) {
	f := filterAt(t, self, allow("self", "friend", "icmp")+allow("friend", "self", "tcp:22"))
	news := watch(f)
	ask := func(size int, flags byte) {
		f.Inbound(friend.ID, carrying(size, friend.IPv4, 40000, self.IPv4, 22, flags))
	}
	answer := func(size int, flags byte) {
		f.Outbound(friend.ID, carrying(size, self.IPv4, 22, friend.IPv4, 40000, flags))
	}
	began := []string{"10.200.0.2:40000 10.200.0.1 tcp:22 true 2"}
	ask(0, tcpSYN)
	ask(0, tcpSYN)
	answer(0, tcpSYN|tcpACK)
	ask(10, tcpACK|tcpFIN)
	assert.Equal(t, began, news())
	answer(700, tcpACK|tcpFIN)
	ask(0, tcpACK)
	assert.Equal(t, []string{"ended 10 700"}, news())

	ask(0, tcpSYN)
	assert.Equal(t, began, news(), "the port is used again")
	ask(0, tcpRST)
	ask(9, tcpACK)
	f.Close()
	assert.Equal(t, []string{"ended 0 0", "ended 9 0"}, news(), "a reset hides nothing that follows it")
}

func TestAWatcherSeesDenials(t *testing.T) {
	f := filterAt(t, self, allow("friend", "self", "tcp:22"))
	data := carrying(4, friend.IPv4, 40000, self.IPv4, 22, tcpACK)
	f.Inbound(friend.ID, data)
	news := watch(f)
	f.Inbound(friend.ID, data)
	f.Outbound(friend.ID, tcp(self.IPv4, 40000, friend.IPv4, 80, tcpSYN))
	f.Inbound(friend.ID, ipPacket(friend.IPv4, self.IPv4, 47, nil))
	f.Set(Compile(new(Policy), testSession()))
	f.Outbound(friend.ID, tcp(self.IPv4, 22, friend.IPv4, 40000, tcpACK))
	assert.Equal(t, []string{
		"10.200.0.2:40000 10.200.0.1 tcp:22 true 1",
		"10.200.0.1:40000 10.200.0.2 tcp:80 false 0",
		"10.200.0.2:0 10.200.0.1 ip:47 false 0",
		"ended 4 0", "10.200.0.2:40000 10.200.0.1 tcp:22 false 0",
	}, news())
}

func TestADenialIsNotPutDownToAnotherMember(t *testing.T) {
	f := filterAt(t, self, allow("*", "*", "*"))
	f.Set(f.Rules().With(nil, []identity.ID{friend.ID})) // as when its access ends
	news := watch(f)
	assert.False(t, f.Inbound(friend.ID, tcp(router.IPv4, 40000, self.IPv4, 22, tcpSYN)))
	assert.False(t, f.Inbound(friend.ID, tcp(friend.IPv4, 40000, self.IPv4, 22, tcpSYN)))
	assert.Equal(t, []string{"10.200.0.2:40000 10.200.0.1 tcp:22 false 0"}, news())
}

func TestAWatcherSeesDatagramsWithNoPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFilter()
		defer f.Close()
		news, datagram := watch(f), udp(self.IPv4, 40000, friend.IPv4, 53)
		require.True(t, f.Outbound(friend.ID, datagram))
		require.True(t, f.StillOutbound(friend.ID, datagram))
		require.True(t, f.Inbound(friend.ID, udpFragment(friend.IPv4, self.IPv4, 1, 0, append(segment(53, 40000, 0), 0, 0, 0, 0))))
		require.True(t, f.Inbound(friend.ID, udpFragment(friend.IPv4, self.IPv4, 1, 24, make([]byte, 100))))
		time.Sleep(4 * time.Minute)
		assert.Equal(t, []string{"10.200.0.1:40000 10.200.0.2 udp:53 true 0", "ended 12 116"}, news())

		f.Outbound(friend.ID, datagram)
		assert.Zero(t, testing.AllocsPerRun(9, func() { f.Outbound(friend.ID, datagram) }))
		f.Watch(nil)
		f.Outbound(friend.ID, datagram)
		assert.Equal(t, []string{"10.200.0.1:40000 10.200.0.2 udp:53 true 0", "ended 132 0"}, news())
	})
}

func TestAGatewayTellsOfAGuestsFlowOnce(t *testing.T) {
	f := filterAt(t, router, allow("*", "*", "*"))
	news := watch(f)
	out, in := udp(phone.IPv4, 40000, friend.IPv4, 53), udp(friend.IPv4, 40000, phone.IPv4, 54)
	require.True(t, f.Inbound(phone.ID, out) && f.Outbound(friend.ID, out) && f.Inbound(friend.ID, in) && f.Outbound(phone.ID, in))
	assert.Equal(t, []string{"10.200.0.5:40000 10.200.0.2 udp:53 true 1", "10.200.0.2:40000 10.200.0.5 udp:54 true 1"}, news())
}

func FuzzWatchingChangesNoVerdict(f *testing.F) {
	f.Add(udp(friend.IPv4, 1, self.IPv4, 2), udpFragment(friend.IPv4, self.IPv4, 1, 24, make([]byte, 8)))
	f.Add(tcp(friend.IPv6, 1, self.IPv6, 2, tcpSYN), icmp(friend.IPv6, self.IPv6, 3, 1, nil))
	f.Add(ipPacket(friend.IPv4, self.IPv4, protoUDP, nil), icmp(friend.IPv4, self.IPv4, 0, 129, nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		plain, watched := newFilter(), newFilter()
		defer plain.Close()
		defer watched.Close()
		watch(watched)
		for _, packet := range [][]byte{first, second} {
			assert.Equal(t, plain.in(friend, packet), watched.in(friend, packet))
			assert.Equal(t, plain.out(friend, packet), watched.out(friend, packet))
		}
	})
}
