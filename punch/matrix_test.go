package punch

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
)

func eachPair(t *testing.T, test func(t *testing.T, left, right simnet.Kind)) {
	for left := simnet.Public; left <= simnet.Random; left++ {
		for right := left; right <= simnet.Random; right++ {
			t.Run(fmt.Sprint(left, "-", right), func(t *testing.T) {
				t.Parallel()
				test(t, left, right)
			})
		}
	}
}

func cannotPunch(left, right simnet.Kind) bool {
	return left >= simnet.Sequential && right == simnet.Random
}

// mayMiss is how many seeds of a pair may be late: a spray is a matter of chance.
func mayMiss(right simnet.Kind) int {
	if right == simnet.Random {
		return 1 + int(*seeds)/50
	}
	return 0
}

func TestMatrix(t *testing.T) {
	eachPair(t, func(t *testing.T, left, right simnet.Kind) {
		var late []uint64
		for seed := range *seeds {
			simulate(t, seed, func(w *world) {
				a, b := w.nodes(left, right)
				link(a, b)
				limit := 3 * time.Second
				if right >= simnet.Sequential {
					limit = 10 * time.Second
				}
				if cannotPunch(left, right) {
					time.Sleep(limit)
					require.True(w.t, both(Relay, a, b)())
					assert.Contains(w.t, a.Path(b.id).Reason, "random ports")
					assert.Contains(w.t, b.Path(a.id).Reason, "forward UDP 6107")
				} else if !within(limit, both(Direct, a, b)) {
					late = append(late, seed)
				}
				assert.Less(w.t, a.silence(b.id, 100, time.Second), 200*time.Millisecond)
			})
		}
		assert.LessOrEqual(t, len(late), mayMiss(right), "late seeds: %v", late)
	})
}

func TestMatrixOnABadNetwork(t *testing.T) {
	eachPair(t, func(t *testing.T, left, right simnet.Kind) {
		for seed := range *seeds {
			simulate(t, seed, func(w *world) {
				w.SetLoss(0.2)
				w.SetJitter(15 * time.Millisecond)
				w.SetDuplication(0.02)
				a, b := w.nodes(left, right)
				link(a, b)
				want := Direct
				if cannotPunch(left, right) {
					want = Relay
				}
				require.True(w.t, within(5*time.Minute, both(want, a, b)), "seed %d", seed)
				time.Sleep(100 * time.Second) // three lives of a mapping
				require.True(w.t, within(5*time.Minute, both(want, a, b)), "seed %d", seed)
				assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), 2*time.Second, "seed %d", seed)
				for _, n := range []*node{a, b} {
					if router := n.host.Router(); router != nil {
						assert.LessOrEqual(w.t, router.PeakEntries(), maxEntries, "seed %d", seed)
					}
				}
			})
		}
	})
}

func TestPredictionToleratesOtherTraffic(t *testing.T) {
	for _, left := range []simnet.Kind{simnet.Home, simnet.Leaky, simnet.Sequential} {
		for seed := range *seeds {
			simulate(t, seed, func(w *world) {
				a, b := w.nodes(left, simnet.Sequential)
				a.host.Router().SetBackground(50)
				b.host.Router().SetBackground(50)
				link(a, b)
				assert.True(w.t, within(10*time.Second, both(Direct, a, b)), "%v, seed %d", left, seed)
			})
		}
	}
}

func TestOpenersPassTwoLayersOfNAT(t *testing.T) {
	for _, outer := range []simnet.Kind{simnet.Leaky, simnet.Sequential} {
		simulate(t, 1, func(w *world) {
			w.SetCoreHops(1) // leaves one TTL that works
			inner := w.Router("carrier", outer).WithLAN("100.64.0.0/24").Router("inner", simnet.Leaky)
			a, b := w.node(inner.Host("a")), w.node(w.Host("b", simnet.Leaky))
			link(a, b)
			assert.True(w.t, within(3*time.Second, both(Direct, a, b)), outer)
		})
	}
}

func TestSpoiledPortIsLeftForAFreshOne(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.nodes(simnet.Leaky, simnet.Leaky)
		time.Sleep(time.Second)
		a.Greet(b.id, netip.AddrPortFrom(b.host.PublicAddr(), nodePort))
		link(a, b)
		require.True(w.t, within(4*time.Second, both(Direct, a, b)))
		time.Sleep(time.Minute)
		assert.Equal(w.t, 2, a.host.Sockets(), "the port and the winner")
		assert.Less(w.t, a.silence(b.id, 1400, time.Second), 100*time.Millisecond)
	})
}

func TestManyPeersShareOneBudget(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a := w.node(w.Host("a", simnet.Home))
		var peers []*node
		for i := range 12 {
			peers = append(peers, w.node(w.Host(fmt.Sprint("b", i), simnet.Random)))
			link(a, peers[i])
		}
		for _, b := range peers {
			assert.True(w.t, within(10*time.Minute, both(Direct, a, b)))
		}
		assert.LessOrEqual(w.t, a.host.Router().PeakEntries(), maxEntries)
	})
}

func TestNoSprayWithoutLeave(t *testing.T) {
	elsewhere := func(c *Config) {
		c.Locate = func(context.Context, identity.ID) []netip.AddrPort {
			return []netip.AddrPort{netip.MustParseAddrPort("198.18.200.2:1")}
		}
	}
	for reason, option := range map[string]func(*Config){
		"no direct attempt has got through": elsewhere, // the peer names an address that is not its own
		"spraying is turned off":            func(c *Config) { c.NoSpray = true },
	} {
		simulate(t, 1, func(w *world) {
			a, b := w.node(w.Host("a", simnet.Home), option), w.node(w.Host("b", simnet.Random))
			target := b.host.PublicAddr()
			sent := w.count(func(d simnet.Datagram) bool { return d.To.Addr() == target })
			relayed := w.count(func(d simnet.Datagram) bool { return d.To.Addr() == target && d.Sender != a.host })
			link(a, b)
			time.Sleep(10 * time.Second)
			assert.Less(w.t, sent.Load()-relayed.Load(), int64(60))
			assert.Equal(w.t, Relay, a.Path(b.id).Kind)
			assert.Contains(w.t, a.Path(b.id).Reason, reason)
		})
	}
}

func TestCheckup(t *testing.T) {
	for kind, want := range map[simnet.Kind]Checkup{
		simnet.Public:     {NAT: NATNone, Open: true},
		simnet.Cone:       {NAT: NATStable, Open: true},
		simnet.Home:       {NAT: NATStable},
		simnet.Sequential: {NAT: NATSequential},
		simnet.Random:     {NAT: NATRandom},
	} {
		simulate(t, 1, func(w *world) {
			a := w.node(w.Host("a", kind))
			a.host.SetMTU(1492)
			time.Sleep(time.Second)
			got, err := a.Checkup(w.t.Context())
			require.NoError(w.t, err)
			want.Public, want.MTU = a.host.PublicAddr(), 1492
			assert.Equal(w.t, want, got, kind)
			assert.Equal(w.t, 1, a.host.Sockets())
		})
	}
}
