package punch

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func TestOffersAimAtFewAddresses(t *testing.T) {
	m, p := loneMachine()
	var port uint16
	for second := range uint64(entryLife / time.Second) {
		offer := &pb.PunchOffer{Round: 1 + second, Stage: pb.PunchOffer_OPENED}
		for range maxCandidates {
			port++
			addr := wire.AddrOf(netip.AddrPortFrom(netip.MustParseAddr("198.18.9.2"), port))
			offer.Addresses = append(offer.Addresses, addr[:])
		}
		m.onOffer(p, m.stamp(), offer)
		m.wake(p)
		p.lastMessage = m.now
		m.advance()
		m.now += time.Second
	}
	assert.Len(t, m.sentTo(), 128)
}

// A datagram may be read just before its socket is closed, and an answer would
// open that socket again with nobody to close it.
func TestPingOnAClosedSocketIsIgnored(t *testing.T) {
	m := newMachine(self{tunneled: func(netip.Addr) bool { return false }}, [32]byte{})
	p := m.addPeer(identity.ID{1}, [32]byte{})
	r := route{hop: hop{m.newSocket(), netip.MustParseAddrPort("192.0.2.1:1")}}
	m.receive(p, r, message{wire.TypePing, p.id, 1, &pb.Punch{}})
	assert.Empty(t, m.effects)
	assert.Empty(t, p.paths)
}

func TestNATsAreMeasuredAgainAfterAVerdict(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Home, simnet.Sequential)
		w.Cut(a.host, b.host)
		link(a, b)
		time.Sleep(time.Minute)
		misjudge := func(n, peer *node) {
			n.do(func(m *machine) {
				m.endRound(m.peers[peer.id])
				m.peers[peer.id].rounds.obstacle, m.peers[peer.id].rounds.nextHard = neitherStable, false
			})
		}
		misjudge(a, b)
		misjudge(b, a)
		w.Heal(a.host, b.host)
		assert.True(w.t, within(10*time.Minute, both(Direct, a, b)))
	})
}

func TestANATThatHasCountedIsCalledRandomOnlyTheSecondTime(t *testing.T) {
	m, _ := loneMachine()
	random := mapping{kind: pb.PunchOffer_RANDOM}
	m.weigh(mapping{kind: pb.PunchOffer_SEQUENTIAL, step: 1})
	assert.Zero(t, m.weigh(random))
	assert.Equal(t, random, m.weigh(random))
}

func TestUDPsReturnLeavesDirectPeersAndFreshRoundsAlone(t *testing.T) {
	m, waiting := loneMachine()
	direct, swapping := m.addPeer(identity.ID{2}, waiting.key), m.addPeer(identity.ID{3}, waiting.key)
	direct.current = &path{replies: make([]instant, promotion)}
	swapping.rounds.running = &round{addrs: []netip.AddrPort{someAddr(0)}}
	for _, p := range m.peers {
		p.rounds.stale = false
	}
	m.udpReturned(someAddr(0))
	assert.True(t, waiting.rounds.stale)
	assert.False(t, direct.rounds.stale)
	assert.False(t, swapping.rounds.stale)
}
