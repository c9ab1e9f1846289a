package punch

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

// mesh links every two of so many nodes, which get the kinds of NAT in turn. It
// returns the pairs that can be punched.
func (w *world) mesh(size int, kinds ...simnet.Kind) (nodes []*node, pairs [][2]*node) {
	for i := range size {
		nodes = append(nodes, w.node(w.Host(fmt.Sprint("n", i), kinds[i%len(kinds)])))
	}
	time.Sleep(time.Second)
	for i, a := range nodes {
		for j, b := range nodes[:i] {
			link(a, b)
			left, right := kinds[i%len(kinds)], kinds[j%len(kinds)]
			if !cannotPunch(min(left, right), max(left, right)) {
				pairs = append(pairs, [2]*node{a, b})
			}
		}
	}
	return nodes, pairs
}

func relayed(pairs [][2]*node) (count int) {
	for _, pair := range pairs {
		if !both(Direct, pair[0], pair[1])() {
			count++
		}
	}
	return count
}

func TestAMixedMeshGoesDirectWithinTheRoutersLimit(t *testing.T) {
	simulate(t, 1, func(w *world) {
		nodes, pairs := w.mesh(12, simnet.Home, simnet.Sequential, simnet.Leaky, simnet.Random)
		time.Sleep(20 * time.Second)
		assert.Less(w.t, relayed(pairs), len(pairs)/5, "on the first minute's entries")
		time.Sleep(2 * entryLife)
		assert.Zero(w.t, relayed(pairs))
		for _, n := range nodes {
			assert.LessOrEqual(w.t, n.host.Router().PeakEntries(), maxEntries)
		}
	})
}

func TestTheBusiestPairGoesFirst(t *testing.T) {
	for _, kinds := range [][2]simnet.Kind{{simnet.Random, simnet.Home}, {simnet.Home, simnet.Random}} {
		simulate(t, 1, func(w *world) {
			hub := w.node(w.Host("hub", kinds[0]))
			spoke := func(name string) *node {
				n := w.node(w.Host(name, kinds[1]))
				link(hub, n)
				return n
			}
			var quiet [][2]*node
			for i := range 24 {
				quiet = append(quiet, [2]*node{hub, spoke(fmt.Sprint("quiet", i))})
			}
			time.Sleep(entryLife - 10*time.Second)
			busy := spoke("busy")
			busy.silence(hub.id, 1000, 5*time.Second)
			assert.Contains(w.t, hub.Path(busy.id).Reason, "to spare a router's table")
			assert.Contains(w.t, busy.Path(hub.id).Reason, "to spare a router's table")
			busy.silence(hub.id, 1000, 15*time.Second)
			assert.True(w.t, both(Direct, hub, busy)(), "%v", kinds)
			assert.NotZero(w.t, relayed(quiet), "there was not room for all")
		})
	}
}

func TestAHardNATDoesNotWaitOutAnEasyRound(t *testing.T) {
	for _, left := range []simnet.Kind{simnet.Home, simnet.Leaky, simnet.Sequential} {
		simulate(t, 1, func(w *world) {
			a, b := w.nodes(left, simnet.Sequential)
			time.Sleep(time.Second)
			link(a, b)
			assert.True(w.t, within(600*time.Millisecond, both(Direct, a, b)), left)
		})
	}
}

func TestAnOpenRouterNeedsNoHardRound(t *testing.T) {
	for _, left := range []simnet.Kind{simnet.Public, simnet.Cone} {
		for seed := range *seeds {
			simulate(t, seed, func(w *world) {
				a, b := w.nodes(left, simnet.Random)
				link(a, b)
				time.Sleep(3 * time.Second)
				assert.True(w.t, both(Direct, a, b)())
				assert.Less(w.t, b.host.Router().PeakEntries(), 20, "%v, seed %d", left, seed)
			})
		}
	}
}

func TestTheNATIsSurveyedOnceOnEachNetworkAndOnlyForAPeer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a := w.node(w.Host("a", simnet.Home))
		asks := w.count(func(d simnet.Datagram) bool { return d.Sender == a.host && d.To.Port() == serverPort+1 })
		time.Sleep(time.Minute)
		assert.Zero(w.t, asks.Load())
		for i := range 3 {
			link(a, w.node(w.Host(fmt.Sprint("b", i), simnet.Public)))
			time.Sleep(time.Minute)
		}
		assert.EqualValues(w.t, mappingAsks/2, asks.Load())
		assert.Equal(w.t, 1, a.host.Sockets())
	})
}

// idlePair returns two nodes that have won a path by a spray, and then forgotten each other.
func (w *world) idlePair(mappingLife time.Duration) (a, b *node) {
	a, b = w.nodes(simnet.Home, simnet.Random)
	a.host.Router().SetTimeout(mappingLife)
	b.host.Router().SetTimeout(mappingLife)
	release := link(a, b)
	require.True(w.t, within(time.Minute, both(Direct, a, b)))
	time.Sleep(time.Minute)
	release()
	time.Sleep(2 * peerLife)
	require.True(w.t, both(Idle, a, b)())
	return a, b
}

func TestAWonPathIsUsedAgainAfterAPause(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.idlePair(wonLife)
		sent := w.count(func(d simnet.Datagram) bool { return wire.Type(d.Payload[0]) == wire.TypePing })
		time.Sleep(2 * time.Minute)
		assert.Zero(w.t, sent.Load(), "keeping it costs no datagram")
		link(a, b)
		assert.True(w.t, within(100*time.Millisecond, both(Direct, a, b)))
		time.Sleep(5 * time.Second)
		assert.Less(w.t, sent.Load(), int64(50))
	})
}

func TestAWonPathThatTheNATsForgotDelaysNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.idlePair(simnet.DefaultTimeout)
		link(a, b)
		assert.Less(w.t, a.silence(b.id, 100, time.Second), 150*time.Millisecond)
		assert.True(w.t, within(time.Minute, both(Direct, a, b)))
	})
}

func TestWonPathsAreBoundedInNumberAndTime(t *testing.T) {
	m, _ := loneMachine()
	for i := range 2 * maxWon {
		p := m.addPeer(identity.ID{2, byte(i)}, [32]byte{})
		p.spares = []socketID{m.newSocket()}
		p.current = m.pathTo(p, route{hop: hop{p.spares[0], someAddr(i)}})
		p.current.replies = make([]instant, promotion)
	}
	closed := func() (count int) {
		m.advance()
		for _, e := range m.effects {
			if _, ok := e.(closeSocket); ok {
				count++
			}
		}
		return count
	}
	m.now += peerLife
	assert.Equal(t, maxWon, closed())
	m.now += wonLife
	assert.Equal(t, 2*maxWon, closed())
}

// hardRoundWith returns a round that a random NAT has called, and that p has answered.
func (m *machine) hardRoundWith(p *peer) *round {
	r := &round{hard: true, called: true, seenAt: []netip.AddrPort{someAddr(0)}}
	r.ours = side{mapping: mapping{kind: pb.PunchOffer_RANDOM, addr: someAddr(1)}, budget: maxEntries}
	addr := wire.AddrOf(someAddr(0))
	r.theirs = &pb.PunchOffer{Hard: true, Mapping: pb.PunchOffer_STABLE, Budget: maxEntries, Addresses: [][]byte{addr[:]}}
	p.rounds.running = r
	m.takeTurn(p)
	return r
}

func TestADeclinedRoundSpendsNothing(t *testing.T) {
	for _, byPeer := range []bool{false, true} {
		m, p := loneMachine()
		r := m.hardRoundWith(p)
		r.busy, r.theirs.Busy = !byPeer, byPeer
		m.open(p, r)
		assert.Zero(t, m.routerEntries.spent(m.now))
		assert.Empty(t, p.spares)
	}
}

func TestATurnIsRefundedOnlyIfNothingWasSpent(t *testing.T) {
	for _, late := range []bool{false, true} {
		m, p := loneMachine()
		r := m.hardRoundWith(p)
		r.theirs.Busy = !late
		m.open(p, r)
		r.theirs.Busy = true
		m.concludeRound(p)
		assert.Equal(t, late, m.quotaOf(p).turnsPaidAt > m.now)
	}
}
