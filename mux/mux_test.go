package mux

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"tunneld/identity"
	"tunneld/internal/base/tally"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var echoHeader = Header{Kind: Duplex, Method: "echo", Version: 1}

func serveEcho(nodes ...*Mux) {
	for _, m := range nodes {
		m.Handle(echoHeader, func(s *Stream) { _, _ = io.Copy(s, s) })
	}
}

func mustOpen(t *testing.T, from, to *Mux, h Header) *Stream {
	t.Helper()
	s, err := from.Open(t.Context(), to.self, h)
	require.NoError(t, err)
	return s
}

func assertEchoes(t *testing.T, s *Stream) {
	t.Helper()
	assert.NoError(t, s.Send([]byte("hello")))
	reply, err := s.Next()
	assert.NoError(t, err)
	assert.Equal(t, "hello", string(reply))
}

// eitherWay runs a test in a bubble, once with each of two nodes as the lower ID.
func eitherWay(t *testing.T, test func(t *testing.T, n *testNet, a, b *Mux)) {
	for _, name := range []string{"from low", "from high"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTestNet(t)
				a, b := n.pair()
				if name == "from high" {
					a, b = b, a
				}
				serveEcho(a, b)
				test(t, n, a, b)
			})
		})
	}
}

// crossings runs a test for many gaps between the two nodes' starts, with and
// without loss. Each of start's two calls gets its own goroutine.
func crossings(t *testing.T, test func(t *testing.T, low, high *Mux, start func(func(i int)))) {
	for _, loss := range []float64{0, 0.15} {
		for gap := -2 * testRTT; gap <= 2*testRTT; gap += testRTT / 4 {
			t.Run(fmt.Sprint(loss, gap), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					n := newTestNet(t)
					n.rand = rand.New(rand.NewPCG(uint64(gap), 1))
					n.setLoss(loss)
					low, high := n.pair()
					test(t, low, high, func(f func(int)) {
						var wg sync.WaitGroup
						wg.Go(func() { time.Sleep(gap); f(0) })
						wg.Go(func() { time.Sleep(-gap); f(1) })
						wg.Wait()
					})
				})
			})
		}
	}
}

func TestFirstOpenTakesTwoRoundTrips(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		assert.Empty(t, a.Linked())
		start := time.Now()
		s := mustOpen(t, a, b, echoHeader)
		assert.Less(t, time.Since(start), 2*testRTT+testRTT/4)
		assertEchoes(t, s)
		assert.Equal(t, []identity.ID{a.self}, b.Linked())
		assert.Equal(t, 1, n.held(a.self))
		assert.Equal(t, 1, n.held(b.self))

		time.Sleep(time.Second)
		_, sent := a.Traffic(b.self)
		received, _ := b.Traffic(a.self)
		assert.Positive(t, sent)
		assert.Equal(t, sent, received)
	})
}

func TestCrossedDialsShareOneLink(t *testing.T) {
	crossings(t, func(t *testing.T, low, high *Mux, start func(func(int))) {
		serveEcho(low, high)
		nodes := [2]*Mux{low, high}
		var streams [2]*Stream
		var errs [2]error
		start(func(i int) { streams[i], errs[i] = nodes[i].Open(t.Context(), nodes[1-i].self, echoHeader) })
		time.Sleep(3 * handshakeTimeout)
		var secrets [2][32]byte
		for i, s := range streams {
			require.NoError(t, errs[i])
			assertEchoes(t, s)
			secrets[i], errs[i] = s.Exporter("test")
			require.NoError(t, errs[i])
		}
		assert.Equal(t, secrets[0], secrets[1])
		assert.NotZero(t, secrets[0])
	})
}

func TestOnlyAnIdleLinkCloses(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		s := mustOpen(t, a, b, echoHeader)
		time.Sleep(time.Hour)
		assertEchoes(t, s)
		s.Close()
		time.Sleep(idleTimeout - time.Second)
		assert.Len(t, a.Linked(), 1)
		time.Sleep(keepAlive + 2*time.Second)
		for _, m := range []*Mux{a, b} {
			assert.Empty(t, m.Linked())
			assert.Zero(t, n.held(m.self))
		}
		rx, _ := a.Traffic(b.self)
		assert.Positive(t, rx)
		assertEchoes(t, mustOpen(t, b, a, echoHeader))
	})
}

func TestRestartedPeer(t *testing.T) {
	cases := map[string]func(t *testing.T, a, b *Mux){
		"dials": func(t *testing.T, a, b *Mux) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*testRTT)
			defer cancel()
			_, err := b.Open(ctx, a.self, echoHeader)
			assert.NoError(t, err)
		},
		"is dialled": func(t *testing.T, a, b *Mux) {
			ctx, cancel := context.WithTimeout(t.Context(), 4*testRTT)
			defer cancel()
			_, err := a.Open(ctx, b.self, echoHeader)
			assert.NoError(t, err)
		},
		"is probed": func(*testing.T, *Mux, *Mux) { time.Sleep(keepAlive) },
		"is reset":  func(_ *testing.T, a, b *Mux) { a.Reset(b.self) },
	}
	for name, then := range cases {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
				old := mustOpen(t, a, b, echoHeader)
				time.Sleep(time.Second)
				b = n.start(b.cfg.Key)
				serveEcho(b)
				then(t, a, b)
				require.Error(t, old.Context().Err())
				_, err := old.Next()
				assert.ErrorIs(t, err, ErrLinkLost)
			})
		})
	}
}

func TestResetRedialsAtOnce(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		n.setLoss(1)
		const outage = 7 * time.Second
		time.AfterFunc(outage, func() { n.setLoss(0); a.Reset(b.self) })
		start := time.Now()
		mustOpen(t, a, b, echoHeader)
		assert.Less(t, time.Since(start), outage+3*testRTT)
	})
}

func TestDropAndCloseTellThePeer(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		s := mustOpen(t, a, b, echoHeader)
		b.Drop(a.self)
		_, err := s.Next()
		assert.ErrorIs(t, err, endDropped)

		s = mustOpen(t, a, b, echoHeader)
		require.NoError(t, b.Close())
		assert.Zero(t, n.held(b.self))
		_, err = s.Next()
		assert.ErrorIs(t, err, endShutdown)
		_, err = b.Open(t.Context(), a.self, echoHeader)
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestSilentPeerIsGivenUp(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		s := mustOpen(t, a, b, echoHeader)
		n.setLoss(1)
		_, err := s.Next()
		assert.ErrorIs(t, err, ErrLinkLost)
		_, err = a.Open(t.Context(), b.self, echoHeader)
		assert.ErrorIs(t, err, ErrUnreachable)
	})
}

func TestWhoGetsNoLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a := n.start(identity.NewKey())
		shy := n.start(identity.NewKey(), func(c *Config) { c.Admit = func(identity.ID) bool { return false } })
		_, err := a.Open(t.Context(), shy.self, echoHeader)
		assert.ErrorIs(t, err, ErrUnreachable)
		assert.Empty(t, shy.peers)

		foreign := n.start(identity.NewKey(), func(c *Config) { c.Session = identity.Session{1} })
		_, err = a.Open(t.Context(), foreign.self, echoHeader)
		assert.ErrorIs(t, err, endRefused)

		// Its datagrams come from one ID, and its handshake proves another.
		address := identity.NewKey()
		mismatched := n.start(address, func(c *Config) { c.Key = identity.NewKey() })
		serveEcho(a, mismatched)
		_, err = mismatched.Open(t.Context(), a.self, echoHeader)
		assert.ErrorIs(t, err, endRefused)
		_, err = a.Open(t.Context(), address.ID(), echoHeader)
		assert.ErrorContains(t, err, "answered in place of")
		assert.Empty(t, a.Linked())
	})
}

func TestDeliverSortsPacketsFromOtherDatagrams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		a.mux.Deliver(b.key.ID(), [][]byte{{4}, {1}, {0x40}, {}, {4}, {0x20}, {4}, {4}, {2}})
		assert.Equal(t, 6, a.drops(tally.NoKeys))

		packets := [][]byte{{4}, {4}}
		assert.Zero(t, testing.AllocsPerRun(100, func() { a.mux.Deliver(b.key.ID(), packets) }))
	})
}
