package punch

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/session/invite"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func loneMachine() (*machine, *peer) {
	m := newMachine(self{
		pass:     make([]byte, invite.PassSize),
		tunneled: func(netip.Addr) bool { return false },
		hints:    func(identity.ID) []netip.AddrPort { return nil },
		counters: new(tally.Counters),
	}, [32]byte{})
	return m, m.addPeer(identity.ID{1}, [32]byte{})
}

func someAddr(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("198.18.9.2"), uint16(1+n))
}

// sentTo returns how many bytes the machine has sent to each address.
func (m *machine) sentTo() map[netip.AddrPort]int {
	bytes := map[netip.AddrPort]int{}
	for _, e := range m.effects {
		if sent, ok := e.(transmit); ok {
			bytes[sent.hop.addr] += len(sent.datagram)
		}
	}
	return bytes
}

func TestNoMessageEarnsThreeTimesItsSize(t *testing.T) {
	for kind := wire.TypePing; kind <= wire.TypeOffer; kind++ {
		for _, body := range []*pb.Punch{{}, {Stamp: 1, Token: 1}, {Stamp: 1, Size: 1472}} {
			m, p := loneMachine()
			m.hold(p.id, +1)
			m.receive(p, route{hop: hop{addr: someAddr(0)}}, message{kind, p.id, 2, body})
			for end := m.now + time.Minute; m.now < end; {
				m.now = m.advance()
			}
			unpadded := len(sealed(wire.TypeSyn, body))
			assert.LessOrEqual(t, m.sentTo()[someAddr(0)], 3*unpadded, "type %#x: %v", kind, body)
		}
	}
}

func TestGreetingsAimAtFewAddressesEvenAcrossGoodbyes(t *testing.T) {
	m, p := loneMachine()
	for i := range 2 * maxOffered {
		m.forget(p)
		p = m.addPeer(p.id, p.key)
		m.greet(p, []netip.AddrPort{someAddr(i)})
		m.advance()
	}
	assert.Len(t, m.sentTo(), maxOffered)

	m.now += entryLife
	m.quotaOf(m.addPeer(identity.ID{2}, p.key))
	assert.NotContains(t, m.quotas, p.id)
}

func TestRepeatedGreetingsLeaveRoomForANewAddress(t *testing.T) {
	m, p := loneMachine()
	old := []netip.AddrPort{someAddr(0), someAddr(1), someAddr(2), someAddr(3), someAddr(4), someAddr(5)}
	for i := range 200 { // two minutes of introductions during an outage
		addrs := old
		if i%20 == 0 {
			addrs = append(addrs, someAddr(100+i))
		}
		m.effects = nil
		m.greet(p, addrs)
		for end := m.now + 600*time.Millisecond; m.now < end; {
			m.now = min(m.advance(), end)
		}
		for _, addr := range addrs {
			assert.Contains(t, m.sentTo(), addr, "greeting %d", i)
		}
	}
}

func TestAPeersPathsAndWaitingDatagramsAreBounded(t *testing.T) {
	m, p := loneMachine()
	for i := range 2 * maxPaths {
		m.receive(p, route{hop: hop{addr: someAddr(i)}}, message{wire.TypePing, p.id, 2, &pb.Punch{}})
		m.keep(p, [][]byte{{byte(i)}})
	}
	assert.Len(t, p.paths, maxPaths)
	assert.Len(t, m.byHop, maxPaths)
	assert.Len(t, p.waiting, maxWaiting)
	assert.EqualValues(t, 2*maxPaths-1, p.waiting[maxWaiting-1][0])
}

func TestOffersAreBoundedInSizeAndRate(t *testing.T) {
	m, p := loneMachine()
	m.now += time.Minute
	m.onOffer(p, m.stamp(), &pb.PunchOffer{Round: 1, Addresses: make([][]byte, maxCandidates+1)})
	assert.Nil(t, p.rounds.running)
	for id := range uint64(2 * roundBurst) {
		m.onOffer(p, m.stamp(), &pb.PunchOffer{Round: 1 + id})
	}
	assert.EqualValues(t, roundBurst, p.rounds.running.id)

	_, ok := parseMessage(sealed(wire.TypePing, &pb.Punch{Size: smallDatagram + 1}))
	assert.False(t, ok)
}

func TestUnfinishedFragmentsAreBounded(t *testing.T) {
	var joiner fragments
	var counters tally.Counters
	piece := func(size int, id uint32, index, count int) *buffer {
		frame := make([]byte, fragmentHeader+ceilDiv(size, count))
		putFragment(frame, make([]byte, size), id, index, count)
		return joiner.join(frame, &counters)
	}
	for size, room := range map[int]uint32{smallDatagram: smallPartials, maxDatagram: largePartials} {
		for id := range room + 1 {
			piece(size, id, 0, 2)
		}
		assert.NotNil(t, piece(size, 1, 1, 2))
		assert.Nil(t, piece(size, 0, 1, 2), "the oldest gave way")
	}
	for index := range maxPieces + 1 {
		assert.Nil(t, piece(10*(maxPieces+1), 0, index, maxPieces+1))
	}
	assert.EqualValues(t, 4, counters.Drops[tally.Incomplete].Load())
	assert.EqualValues(t, maxPieces+1, counters.Drops[tally.BadDatagram].Load())
}

func TestNewcomersArePaced(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, key := w.node(w.Host("a", simnet.Public)), identity.NewKey()
		secret, err := key.Agree(messagePurpose, a.id)
		require.NoError(w.t, err)
		ping := message{wire.TypePing, key.ID(), 1, &pb.Punch{}}
		datagram, r := ping.seal(secret, identity.Session{}, a.id), receiver{Socket: a.Socket}
		a.newcomers.direct.AllowN(time.Now(), newcomerRate)

		_, ok := r.admit(route{}, ping, datagram)
		assert.False(w.t, ok)
		_, ok = r.admit(route{relay: new(server)}, ping, datagram)
		assert.True(w.t, ok, "junk at the port takes nothing from the relay")
		time.Sleep(time.Second / newcomerRate)
		_, ok = r.admit(route{}, ping, datagram)
		assert.True(w.t, ok)
	})
}

// pester has a peer begin a hard round with a each second, as a NAT of that kind,
// and go no further than stage.
func (w *world) pester(a *node, kind pb.PunchOffer_Mapping, stage pb.PunchOffer_Stage) {
	hog := w.node(w.Host("hog", simnet.Random))
	w.Cut(a.host, hog.host)
	link(a, hog)
	time.Sleep(time.Second)
	addr := wire.AddrOf(netip.AddrPortFrom(hog.host.PublicAddr(), nodePort))
	done := make(chan struct{})
	w.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for id := uint64(1); w.t.Context().Err() == nil; id++ {
			a.do(func(m *machine) {
				p := m.peers[hog.id]
				m.wake(p)
				p.rounds.stale = false
				m.onOffer(p, time.Hour+m.stamp(), &pb.PunchOffer{ // later than any of its real ones
					Round: id, Hard: true, Stage: stage, Mapping: kind, Budget: maxEntries, Addresses: [][]byte{addr[:]},
				})
			})
			time.Sleep(roundGap)
		}
	}()
}

func TestOnePeerCannotTakeEveryHardRound(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Home, simnet.Random)
		w.pester(a, pb.PunchOffer_RANDOM, pb.PunchOffer_OPENED)
		time.Sleep(5 * time.Second)
		link(a, b)
		assert.True(w.t, within(3*time.Minute, both(Direct, a, b)))
	})
}

func TestRoundsWithoutAPauseLeaveNoSockets(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a := w.node(w.Host("a", simnet.Random))
		w.pester(a, pb.PunchOffer_STABLE, pb.PunchOffer_READY)
		time.Sleep(30 * time.Second)
		a.do(func(m *machine) {
			for _, p := range m.peers {
				assert.LessOrEqual(w.t, len(p.spares), spraySockets+mappingAsks)
			}
		})
	})
}

func TestAServersAddressesAreBounded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var addrs []netip.AddrPort
		for i := range 2 * maxLines {
			addrs = append(addrs, someAddr(i))
		}
		w.node(w.Host("a", simnet.Public)).do(func(m *machine) {
			m.resolved(m.servers[0], addrs)
			assert.Len(w.t, m.servers[0].lines, maxLines)
		})
	})
}
