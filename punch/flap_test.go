package punch

import (
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

func countMoves(moves *atomic.Int32) func(*Config) {
	var last netip.AddrPort
	return func(c *Config) {
		c.Reached = func(_ identity.ID, addr netip.AddrPort) {
			if addr != last {
				last = addr
				moves.Add(1)
			}
		}
	}
}

// chat sends a request after each gap, for a span.
func (n *node) chat(to identity.ID, gap, span time.Duration) {
	for range span / gap {
		n.Send(to, [][]byte{{request}})
		time.Sleep(gap)
	}
}

// bloat has a queue at host fill and empty every few seconds, until the test ends.
func (w *world) bloat(host *simnet.Host, depth time.Duration) {
	const steps = 100
	go func() {
		for i := 0; w.t.Context().Err() == nil; i++ {
			host.SetLatency(depth * time.Duration(min(i%(3*steps), steps, max(5*steps/2-i%(3*steps), 0))) / steps)
			select {
			case <-time.After(10 * time.Millisecond):
			case <-w.t.Context().Done():
			}
		}
	}()
}

func TestABadLinkDoesNotMakeAPathFlap(t *testing.T) {
	between := func(a, b *node, d simnet.Datagram) bool {
		return d.Sender == a.host && d.Receiver == b.host || d.Sender == b.host && d.Receiver == a.host
	}
	for name, test := range map[string]struct {
		spoil func(w *world, a, b *node)
		moves int32 // of both ends together
	}{
		"loss everywhere": {spoil: func(w *world, _, _ *node) { w.SetLoss(0.15) }},
		"loss on the direct path": {spoil: func(w *world, a, b *node) {
			dice := rand.New(rand.NewPCG(1, 2))
			w.SetDrop(func(d simnet.Datagram) bool { return between(a, b, d) && dice.IntN(100) < 20 })
		}},
		"a queue": {spoil: func(w *world, a, _ *node) { w.bloat(a.host, 200*time.Millisecond) }},
		"a queue that drops": {spoil: func(w *world, a, _ *node) {
			w.bloat(a.host, 200*time.Millisecond)
			w.SetLoss(0.05)
		}},
		"stalls of the whole link": {spoil: func(w *world, _, _ *node) {
			w.SetDrop(func(simnet.Datagram) bool { return time.Now().UnixMilli()%5000 < 400 })
		}},
		"stalls of the direct path": {moves: 4, spoil: func(w *world, a, b *node) { // the first looks like a cut
			w.SetDrop(func(d simnet.Datagram) bool { return between(a, b, d) && time.Now().UnixMilli()%5000 < 400 })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				cryptotest.SetGlobalRandom(t, seed) // with enough bad luck, any loss looks like a cut
				simulate(t, seed, func(w *world) {
					var moves atomic.Int32
					a, b := w.node(w.Host("a", simnet.Home), countMoves(&moves)), w.node(w.Host("b", simnet.Home), countMoves(&moves))
					link(a, b)
					time.Sleep(3 * time.Second)
					require.True(w.t, both(Direct, a, b)())
					moves.Store(0)
					test.spoil(w, a, b)
					a.chat(b.id, []time.Duration{40, 200, 700}[seed%3]*time.Millisecond, time.Minute)
					assert.LessOrEqual(w.t, moves.Load(), test.moves, "seed %d", seed)
				})
			}
		})
	}
}

func TestAQueueDoesNotMakeAPairChangeRelays(t *testing.T) {
	for seed := range *seeds {
		simulate(t, seed, func(w *world) {
			relays := []*node{w.relay(0), w.relay(time.Millisecond)}
			a, b := w.client("a", relays), w.client("b", relays)
			link(a, b)
			time.Sleep(5 * time.Second)
			w.bloat(a.host, 200*time.Millisecond)
			via := a.Path(b.id).Via
			for range 120 {
				a.chat(b.id, 200*time.Millisecond, time.Second)
				require.Equal(w.t, via, a.Path(b.id).Via, "seed %d", seed)
			}
		})
	}
}

func TestAnIdleNodeTalksOnlyToHoldItsMappings(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const span = 10 * time.Minute
		a, b := w.directPair()
		a.silence(b.id, 100, time.Second)
		time.Sleep(time.Second)
		sent := func(kind wire.Type) *atomic.Int64 {
			return w.count(func(d simnet.Datagram) bool { return d.Sender == a.host && wire.Type(d.Payload[0]) == kind })
		}
		hellos, pings, relayed := sent(wire.TypeHello), sent(wire.TypePing), sent(wire.TypeRelay)
		time.Sleep(span)
		assert.LessOrEqual(w.t, hellos.Load(), int64(span/(heartbeat*85/100)))
		assert.LessOrEqual(w.t, pings.Load(), int64(span/keepAlive))
		assert.Zero(w.t, relayed.Load())
	})
}
