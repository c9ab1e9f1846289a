package punch

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func TestNothingIsLostFromFirstDatagramToDirectPath(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Home, simnet.Home)
		time.Sleep(time.Second)
		for range 1000 {
			a.Send(b.id, [][]byte{{request}})
			time.Sleep(time.Millisecond)
		}
		time.Sleep(100 * time.Millisecond)
		assert.Len(w.t, a.taken(), 1000)
		assert.True(w.t, both(Direct, a, b)())
	})
}

func TestSilenceAfterAFault(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(w *world, a, b *node)
		limit time.Duration
	}{
		"roam":          {func(w *world, a, _ *node) { a.host.Move(w.Router("cafe", simnet.Home).WithLAN("192.168.7.0/24")) }, 600 * time.Millisecond},
		"peer roams":    {func(w *world, _, b *node) { b.host.Move(w.Router("cafe", simnet.Leaky)) }, 600 * time.Millisecond},
		"renumber":      {func(_ *world, a, _ *node) { a.host.Router().Renumber() }, 500 * time.Millisecond},
		"peer renumber": {func(_ *world, _, b *node) { b.host.Router().Renumber() }, 500 * time.Millisecond},
		"cut":           {func(w *world, a, b *node) { w.Cut(a.host, b.host) }, 500 * time.Millisecond},
		"server":        {func(w *world, _, _ *node) { w.servers[0].stop() }, 60 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				simulate(t, seed, func(w *world) {
					a, b := w.directPair()
					a.silence(b.id, 100, time.Second)
					test.fault(w, a, b)
					assert.Less(w.t, a.silence(b.id, 100, 6*time.Second), test.limit)
					w.Heal(a.host, b.host)
					assert.True(w.t, within(15*time.Second, both(Direct, a, b)))
				})
			}
		})
	}
}

func sameKey(n *node, peer *node) func(*Config) {
	stored := netip.MustParseAddrPort(n.Path(peer.id).Endpoint)
	return func(c *Config) {
		c.Key = n.config.Key
		c.Hints = func(identity.ID) []netip.AddrPort { return []netip.AddrPort{stored} }
	}
}

func TestRestartIsProvedWithoutAServer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		w.servers[0].stop()
		again := sameKey(b, a)
		require.NoError(w.t, b.Close())
		b = w.node(b.host, again)
		b.Greet(a.id)
		assert.Less(w.t, a.silence(b.id, 100, time.Second), 150*time.Millisecond)
		assert.EqualValues(w.t, 1, a.restarts.Load())
		assert.True(w.t, both(Direct, a, b)())
	})
}

// twins starts a second machine with the key of a's peer, and checks that a tells them apart.
func (w *world) twins() (a, original, clone *node) {
	a, original = w.nodes(simnet.Public, simnet.Home)
	link(a, original)
	require.True(w.t, within(3*time.Second, both(Direct, a, original)))
	endpoint := a.Path(original.id).Endpoint
	w.servers = nil
	clone = w.node(w.Host("clone", simnet.Home), sameKey(original, a))
	clone.Hold(a.id)
	time.Sleep(5 * time.Second)
	require.Equal(w.t, endpoint, a.Path(original.id).Endpoint)
	require.True(w.t, a.Path(original.id).Cloned)
	return a, original, clone
}

func TestACloneDoesNotTakeThePath(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, original, _ := w.twins()
		restarts := a.restarts.Load()
		assert.Less(w.t, a.silence(original.id, 100, 4*keepAlive), 150*time.Millisecond)
		assert.Equal(w.t, restarts, a.restarts.Load())
		assert.True(w.t, a.Path(original.id).Cloned)
	})
}

func TestACloneTakesOverFromAnOriginalThatStops(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, original, clone := w.twins()
		require.NoError(w.t, original.Close())
		assert.Less(w.t, a.silence(clone.id, 100, 10*time.Second), 3*time.Second)
		assert.False(w.t, a.Path(clone.id).Cloned)
	})
}

func TestACloneThatStopsIsForgotten(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, original, clone := w.twins()
		require.NoError(w.t, clone.Close())
		time.Sleep(2*keepAlive + time.Second)
		assert.False(w.t, a.Path(original.id).Cloned)
	})
}

func TestServerRestartEndsTheBindingOnly(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		binding, err := a.servers[0].Await(w.t.Context())
		require.NoError(w.t, err)
		a.host.Router().Renumber()
		a.silence(b.id, 100, 5*time.Second)
		require.NoError(w.t, binding.Err(), "a move keeps the binding")

		w.servers[0].stop()
		w.servers[0].start(w.t)
		assert.Less(w.t, a.silence(b.id, 100, wire.HelloInterval), 60*time.Millisecond)
		require.Error(w.t, binding.Err())
		assert.True(w.t, a.servers[0].Status().Bound)
	})
}

func TestRelayIsTheNearestAndFailsOver(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers[0].host.SetLatency(50 * time.Millisecond)
		near := w.addServer()
		a, b := w.nodes(simnet.Random, simnet.Random)
		link(a, b)
		a.silence(b.id, 100, 3*time.Second)
		assert.Equal(w.t, netip.AddrPortFrom(near.host.Addr(), serverPort).String(), a.Path(b.id).Endpoint)
		near.stop()
		assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), 1500*time.Millisecond)

		near.start(w.t)
		a.silence(b.id, 100, 3*time.Minute)
		assert.Equal(w.t, netip.AddrPortFrom(near.host.Addr(), serverPort).String(), a.Path(b.id).Endpoint)
	})
}

func TestLANBeatsTheInternet(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		require.Equal(w.t, a.host.Addr(), b.host.Addr(), "one private address, in two homes")
		assert.Equal(w.t, netip.AddrPortFrom(b.host.PublicAddr(), nodePort).String(), a.Path(b.id).Endpoint)
		b.host.Move(a.host.Router())
		a.silence(b.id, 100, 2*time.Second)
		assert.Equal(w.t, netip.AddrPortFrom(b.host.Addr(), nodePort).String(), a.Path(b.id).Endpoint)
	})
}

func TestMovingToAPeersAddressLeavesItsPath(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		b.host.Move(a.host.Router())
		b.silence(a.id, 100, 2*time.Second)
		b.host.Move(w.Router("cafe", simnet.Random))
		require.Equal(w.t, a.host.Addr(), b.host.Addr(), "what b sends on its old path comes back to it")
		b.silence(a.id, 100, 600*time.Millisecond)
		assert.NotEqual(w.t, netip.AddrPortFrom(b.host.Addr(), nodePort).String(), b.Path(a.id).Endpoint)
		assert.Less(w.t, a.silence(b.id, 100, time.Second), 100*time.Millisecond)
	})
}

func TestIPv6(t *testing.T) {
	for stack, want := range map[simnet.Stack]PathKind{simnet.DualStack: Direct, simnet.IPv4Only: Relay} {
		simulate(t, 1, func(w *world) {
			left, right := w.Host("a", simnet.Random), w.Host("b", simnet.Random)
			left.SetStack(simnet.IPv6Only)
			right.SetStack(stack)
			a, b := w.node(left), w.node(right)
			link(a, b)
			time.Sleep(3 * time.Second)
			assert.True(w.t, both(want, a, b)())
			if want == Relay {
				time.Sleep(10 * time.Minute)
				assert.Contains(w.t, a.Path(b.id).Reason, "only IPv6")
				assert.Contains(w.t, b.Path(a.id).Reason, "only IPv6")
			}
		})
	}
}

func TestNoPathRunsThroughTheTunnel(t *testing.T) {
	simulate(t, 1, func(w *world) {
		home := w.Router("home", simnet.Home)
		inside := func(c *Config) { c.Tunneled = netip.MustParsePrefix("192.168.1.0/24").Contains }
		a, b := w.node(home.Host("a"), inside), w.node(home.Host("b"))
		link(a, b)
		time.Sleep(5 * time.Second)
		assert.True(w.t, both(Relay, a, b)())
	})
}

func TestMappedPortMakesRandomNATsDirect(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Random, simnet.Random)
		link(a, b)
		time.Sleep(time.Minute)
		b.host.Router().Forward(nodePort)
		b.SetMapped(netip.AddrPortFrom(b.host.PublicAddr(), nodePort))
		assert.True(w.t, within(time.Second, both(Direct, a, b)))
	})
}

func TestConnectToNeedsNoServer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers = nil
		a, b := w.nodes(simnet.Random, simnet.Public)
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		_, err := a.Ping(ctx, b.id)
		require.ErrorContains(w.t, err, "tunneld connect")

		a.Greet(b.id, netip.AddrPortFrom(b.host.Addr(), nodePort))
		path, err := a.Ping(w.t.Context(), b.id)
		require.NoError(w.t, err)
		assert.Equal(w.t, Direct, path.Kind)
		assert.InDelta(w.t, 40*time.Millisecond, path.RTT, float64(time.Millisecond))
	})
}

func TestNarrowPathCarriesFullPackets(t *testing.T) {
	for _, relayed := range []bool{false, true} {
		simulate(t, 1, func(w *world) {
			a, b := w.directPair()
			if relayed {
				w.Cut(a.host, b.host)
			}
			a.silence(b.id, 1452, 3*time.Second)
			assert.GreaterOrEqual(w.t, a.Path(b.id).MTU, 1452)

			b.host.SetMTU(1280)
			assert.Less(w.t, a.silence(b.id, 1452, 10*time.Second), 1500*time.Millisecond, "the path narrows under way")
			assert.Less(w.t, a.Path(b.id).MTU, 1280)
			packet := make([]byte, 1451)
			_, _ = rand.NewChaCha8([32]byte{}).Read(packet)
			packet[0] = request
			time.Sleep(time.Second)
			a.taken()
			a.Send(b.id, [][]byte{packet, packet[:100], packet})
			time.Sleep(time.Second)
			got := a.taken()
			require.Len(w.t, got, 3)
			assert.Equal(w.t, packet[1:], got[2].data[1:])

			b.host.SetMTU(0)
			a.silence(b.id, 1452, 5*time.Second)
			assert.GreaterOrEqual(w.t, a.Path(b.id).MTU, 1452)
		})
	}
}

func TestNarrowedPathIsNoticedQuickly(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		a.silence(b.id, 1452, time.Second)
		b.host.SetMTU(1280)
		pieces := w.count(func(d simnet.Datagram) bool {
			return d.Sender == a.host && wire.Type(d.Payload[0]) == wire.TypeFragment
		})
		a.silence(b.id, 1452, 800*time.Millisecond)
		assert.NotZero(w.t, pieces.Load())
	})
}

func TestKeepAlivesHoldAPathAndEndWithItsUse(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Home, simnet.Sequential)
		release := link(a, b)
		require.True(w.t, within(10*time.Second, both(Direct, a, b)))
		endpoint := a.Path(b.id).Endpoint
		time.Sleep(10 * time.Minute)
		assert.Less(w.t, a.silence(b.id, 100, time.Second), 60*time.Millisecond)
		assert.Equal(w.t, endpoint, a.Path(b.id).Endpoint)

		release()
		time.Sleep(time.Second)
		sent := w.count(func(d simnet.Datagram) bool { return wire.Type(d.Payload[0]) > wire.TypeHelloBack })
		time.Sleep(10 * time.Minute)
		assert.Zero(w.t, sent.Load())
		assert.True(w.t, both(Idle, a, b)())
		assert.Equal(w.t, 1, a.host.Sockets())
	})
}

func TestStrangersLeaveNoState(t *testing.T) {
	simulate(t, 1, func(w *world) {
		member := identity.NewKey()
		a := w.node(w.Host("a", simnet.Public), func(c *Config) {
			c.Admit = func(id identity.ID, pass []byte) bool { return id == member.ID() || string(pass) == "good" }
		})
		to := netip.AddrPortFrom(a.host.Addr(), nodePort)
		stranger := w.Host("stranger", simnet.Public)
		conn, err := stranger.Listen(0)
		require.NoError(w.t, err)
		answers := w.count(func(d simnet.Datagram) bool { return d.Receiver == stranger })
		ping := func(from identity.ID, signer identity.Key, session identity.Session, pass string) {
			key, err := signer.Agree(messagePurpose, a.id)
			require.NoError(w.t, err)
			d := message{wire.TypePing, from, 1, &pb.Punch{Pass: []byte(pass)}}.seal(key, session, a.id)
			require.NoError(w.t, conn.Write(d, len(d), to))
		}

		other := identity.NewKey()
		ping(other.ID(), other, identity.Session{}, "")
		ping(other.ID(), other, identity.Session{}, "bad")
		ping(member.ID(), other, identity.Session{}, "")
		ping(member.ID(), member, identity.Session{1}, "")
		for kind := range 256 {
			for _, size := range []int{1, 13, 57, 200} {
				require.NoError(w.t, conn.Write(bytes.Repeat([]byte{byte(kind)}, size), size, to))
			}
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		assert.Zero(w.t, answers.Load())
		a.do(func(m *machine) { assert.Empty(w.t, m.peers) })

		ping(other.ID(), other, identity.Session{}, "good")
		time.Sleep(time.Minute)
		assert.EqualValues(w.t, 2, answers.Load(), "a PingBack and one Ping, until the address answers")
	})
}

func TestPromotionTakesThreeDifferentReplies(t *testing.T) {
	m := newMachine(self{tunneled: func(netip.Addr) bool { return false }}, [32]byte{})
	p := m.addPeer(identity.ID{1}, [32]byte{})
	r := route{hop: hop{addr: netip.MustParseAddrPort("192.0.2.1:1")}}
	other := route{hop: hop{addr: netip.MustParseAddrPort("192.0.2.2:1")}}
	reply := func(on route, body *pb.Punch) { m.receive(p, on, message{wire.TypePingBack, p.id, 1, body}) }

	stale := m.question(p, r, 0)
	m.now += answerLife
	first := m.question(p, r, 0)
	reply(r, first)
	reply(r, first)
	reply(r, stale)
	reply(r, m.question(p, other, 0))
	reply(r, m.question(p, r, 0))
	assert.False(t, p.find(r).proven())
	reply(r, m.question(p, r, 0))
	assert.True(t, p.find(r).proven())
}

func TestPathsDoNotFlap(t *testing.T) {
	for seed := range *seeds {
		simulate(t, seed, func(w *world) {
			w.SetJitter(10 * time.Millisecond)
			var moves atomic.Int32
			count := func(c *Config) { c.Reached = func(identity.ID, netip.AddrPort) { moves.Add(1) } }
			a, b := w.node(w.Host("a", simnet.Home), count), w.node(w.Host("b", simnet.Home), count)
			link(a, b)
			a.silence(b.id, 100, time.Minute)
			assert.EqualValues(w.t, 4, moves.Load(), "each to the relay and then direct; seed %d", seed)
		})
	}
}
