package punch

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// relay starts a member that relays for anyone, so much farther away than others.
func (w *world) relay(farther time.Duration, options ...func(*Config)) *node {
	host := w.Host(fmt.Sprint("relay ", farther), simnet.Public)
	host.SetLatency(farther)
	forAnyone := func(c *Config) { c.Relays = func(_, _ identity.ID) bool { return true } }
	return w.node(host, append([]func(*Config){forAnyone}, options...)...)
}

// client starts a node behind a random NAT that knows the relays, and where they are.
func (w *world) client(name string, relays []*node, options ...func(*Config)) *node {
	var ids []identity.ID
	addrs := map[identity.ID][]netip.AddrPort{}
	for _, r := range relays {
		ids, addrs[r.id] = append(ids, r.id), []netip.AddrPort{netip.AddrPortFrom(r.host.Addr(), nodePort)}
	}
	hints := func(c *Config) { c.Hints = func(id identity.ID) []netip.AddrPort { return addrs[id] } }
	n := w.node(w.Host(name, simnet.Random), append(options, hints)...)
	n.SetRelays(ids)
	return n
}

func through(relay identity.ID, a, b *node) func() bool {
	return func() bool {
		return both(Relay, a, b)() && a.Path(b.id).Via == relay && b.Path(a.id).Via == relay
	}
}

func (w *world) relayedPair(relays ...*node) (a, b *node) {
	w.servers[0].host.SetLatency(40 * time.Millisecond)
	a, b = w.client("a", relays), w.client("b", relays)
	link(a, b)
	require.True(w.t, within(3*time.Second, through(relays[0].id, a, b)))
	return a, b
}

func TestAPairUsesTheQuickestRelayThatWorks(t *testing.T) {
	for seed := range *seeds {
		simulate(t, seed, func(w *world) {
			near, far := w.relay(0), w.relay(15*time.Millisecond)
			a, b := w.relayedPair(near, far)
			assert.Less(w.t, a.silence(b.id, 1400, time.Minute), 150*time.Millisecond)
			assert.GreaterOrEqual(w.t, a.Path(b.id).MTU, 1452)

			require.NoError(w.t, near.Close())
			assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), time.Second)
			assert.True(w.t, through(far.id, a, b)())

			require.NoError(w.t, far.Close())
			assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), time.Second)
			assert.True(w.t, through(identity.ID{}, a, b)())

			w.node(near.host, func(c *Config) { c.Key, c.Relays = near.config.Key, near.config.Relays })
			assert.True(w.t, within(2*keepAlive, through(near.id, a, b)))
		})
	}
}

func TestAPairLeavesADeadServerForAMember(t *testing.T) {
	simulate(t, 1, func(w *world) {
		relays := []*node{w.relay(30 * time.Millisecond)}
		a, b := w.client("a", relays), w.client("b", relays)
		link(a, b)
		a.silence(b.id, 100, time.Minute)
		require.True(w.t, through(identity.ID{}, a, b)())
		w.servers[0].stop()
		assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), time.Second)
	})
}

func TestARelayIsFollowedThroughFaults(t *testing.T) {
	for name, fault := range map[string]func(w *world, a, relay *node){
		"renumber": func(_ *world, a, _ *node) { a.host.Router().Renumber() },
		"roam":     func(w *world, a, _ *node) { a.host.Move(w.Router("cafe", simnet.Random).WithLAN("192.168.7.0/24")) },
		"restart": func(w *world, _, relay *node) {
			require.NoError(w.t, relay.Close())
			w.node(relay.host, func(c *Config) { c.Key, c.Relays = relay.config.Key, relay.config.Relays })
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				simulate(t, seed, func(w *world) {
					w.servers = nil
					relays := []*node{w.relay(0)}
					a, b := w.client("a", relays), w.client("b", relays)
					link(a, b)
					a.silence(b.id, 100, 3*time.Second)
					fault(w, a, relays[0])
					assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), 1500*time.Millisecond)
				})
			}
		})
	}
}

func TestACallerDoubtsTheRelaysThatItKeptWhileIdle(t *testing.T) {
	idlePair := func(w *world) (a, b, relay *node) {
		w.servers = nil
		relays := []*node{w.relay(0)}
		a, b = w.client("a", relays), w.client("b", relays)
		time.Sleep(2 * time.Second)
		return a, b, relays[0]
	}
	simulate(t, 1, func(w *world) {
		a, b, _ := idlePair(w)
		a.host.Router().Renumber()
		assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), 2*time.Second)
	})
	simulate(t, 1, func(w *world) {
		a, b, relay := idlePair(w)
		require.NoError(w.t, relay.Close())
		a.silence(b.id, 100, 2*time.Second)
		assert.Contains(w.t, a.Path(b.id).Reason, "no relay answers")
	})
}

func TestAnIdleNodeIsReachedThroughAMemberWhenServersAreDown(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var relays []*node
		for i := range 5 {
			relays = append(relays, w.relay(time.Duration(i)))
		}
		a, b := w.client("a", relays), w.client("b", relays)
		kept := func() (kept []*node) {
			for _, r := range relays {
				if r.Path(b.id).Kind == Direct {
					kept = append(kept, r)
				}
			}
			return kept
		}
		time.Sleep(time.Minute)
		require.Empty(w.t, kept())

		w.servers[0].stop()
		time.Sleep(2 * time.Minute)
		require.Len(w.t, kept(), standbyRelays)
		for _, r := range kept() {
			require.NoError(w.t, r.Close())
		}
		time.Sleep(time.Minute)
		assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), time.Second)
	})
}

func TestRelaysAreLeftAloneUnlessNeeded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		relay := w.relay(0)
		sent := w.count(func(d simnet.Datagram) bool { return d.Receiver == relay.host && d.Sender != w.servers[0].host })
		a, b := w.nodes(simnet.Home, simnet.Home)
		a.SetRelays([]identity.ID{relay.id})
		time.Sleep(time.Second)
		link(a, b)
		a.silence(b.id, 100, time.Minute)
		assert.Zero(w.t, sent.Load(), "by a direct pair")

		c, d := w.client("c", []*node{relay}), w.client("d", []*node{relay})
		release := link(c, d)
		time.Sleep(time.Minute)
		release()
		time.Sleep(time.Minute)
		require.NotZero(w.t, sent.Swap(0))
		time.Sleep(10 * time.Minute)
		assert.Zero(w.t, sent.Load(), "by a pair that has stopped")
	})
}

func TestARelayIsLeftOnceItIsNone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.relayedPair(w.relay(0))
		a.SetRelays(nil)
		b.SetRelays(nil)
		assert.Less(w.t, a.silence(b.id, 100, time.Minute), 400*time.Millisecond)
		assert.True(w.t, through(identity.ID{}, a, b)())
	})
}

func TestARelayCarriesOnlyWhomItMay(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var refuse atomic.Bool
		relay := w.relay(0, func(c *Config) { c.Relays = func(_, _ identity.ID) bool { return !refuse.Load() } })
		a, b := w.relayedPair(relay)
		counters := relay.config.Counters

		conn, err := w.Host("stranger", simnet.Public).Listen(0)
		require.NoError(w.t, err)
		defer conn.Close()
		frame := append(wire.AppendRelayHeader(nil, wire.TagOf(b.id)), request)
		frame[0] = byte(wire.TypeForward)
		require.NoError(w.t, conn.Write(frame, len(frame), netip.AddrPortFrom(relay.host.Addr(), nodePort)))
		time.Sleep(time.Second)
		assert.Empty(w.t, a.taken())
		assert.EqualValues(w.t, 1, counters.Drops[tally.UnknownSender].Load())

		refuse.Store(true)
		carried := counters.Relayed.Packets.Load()
		assert.Less(w.t, a.silence(b.id, 100, time.Minute), time.Second)
		assert.Equal(w.t, carried, counters.Relayed.Packets.Load())
		assert.NotZero(w.t, counters.Drops[tally.NotAllowed].Load())
	})
}

func TestARelaysLimitIsSharedFairly(t *testing.T) {
	t.Run("data", func(t *testing.T) { shareARelay(t, response) })
	t.Run("data that passes for Pings", func(t *testing.T) { shareARelay(t, byte(wire.TypePing)) })
}

func shareARelay(t *testing.T, floodType byte) {
	simulate(t, 1, func(w *world) {
		const limit, span = 200_000, 10 * time.Second
		relay := w.relay(0)
		a, b := w.relayedPair(relay)
		c, d := w.relayedPair(relay)
		relay.SetRelayLimit(limit)
		flood := make([]byte, 1000)
		flood[0] = floodType
		go func() {
			for range span / time.Millisecond {
				c.Send(d.id, [][]byte{flood})
				time.Sleep(time.Millisecond)
			}
		}()
		before := relay.config.Counters.Relayed.Bytes.Load()
		assert.Less(w.t, a.silence(b.id, 1000, span), 150*time.Millisecond, "a light user loses nothing")
		assert.InEpsilon(w.t, limit*span.Seconds(), relay.config.Counters.Relayed.Bytes.Load()-before, 0.04)
		assert.True(w.t, through(relay.id, c, d)(), "a full relay is not a dead one")
		time.Sleep(time.Second)
	})
}
