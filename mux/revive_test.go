package mux

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire"
)

func TestReviveResendsWhatAnOutageLost(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		s := mustOpen(t, a, b, echoHeader)
		assertEchoes(t, s)
		n.setLoss(1)
		require.NoError(t, s.Send([]byte("lost")))
		time.Sleep(40 * time.Second)

		n.setLoss(0)
		healed := time.Now()
		a.Revive(b.self)
		_, err := s.Next()
		require.NoError(t, err)
		assert.Less(t, time.Since(healed), 3*testRTT)
	})
}

func TestReviveDialsAgain(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		const outage = 7 * time.Second
		n.setLoss(1)
		start := time.Now()
		time.AfterFunc(outage, func() {
			n.setLoss(0)
			a.Revive(b.self)
		})
		mustOpen(t, a, b, echoHeader)
		assert.Less(t, time.Since(start), outage+3*testRTT)
	})
}

func TestADialBeginsAgainAfterLossThatItsPathOutlives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a, b := n.pair(func(c *Config) { c.Reaches = func(identity.ID) bool { return true } })
		serveEcho(b)
		const outage = 6500 * time.Millisecond // QUIC's next try would come after it gives up
		n.setLoss(1)
		start := time.Now()
		time.AfterFunc(outage, func() { n.setLoss(0) })
		mustOpen(t, a, b, echoHeader)
		assert.Less(t, time.Since(start), outage+staleDial+dialCheckGap+3*testRTT)
	})
}

func TestADialOutwaitsAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a, b := n.pair(func(c *Config) { c.RoundTrip = func(identity.ID) time.Duration { return staleDial } })
		n.setLoss(1)
		_, before, _ := a.linkOrDial(b.self)
		time.Sleep(2 * staleDial)
		a.Revive(b.self)
		_, after, _ := a.linkOrDial(b.self)
		assert.Same(t, before, after)
	})
}

func reachesWhileUp(n *testNet) func(*Config) {
	return func(c *Config) {
		c.Reaches = func(identity.ID) bool {
			n.mu.Lock()
			defer n.mu.Unlock()
			return n.loss < 1
		}
	}
}

// fillWindow fills the congestion window of s's end, on a network that loses everything.
func fillWindow(t *testing.T, s *Stream) (written int) {
	require.NoError(t, s.SetDeadline(time.Now().Add(time.Second)))
	written, err := s.Write(make([]byte, 1<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, s.SetDeadline(time.Time{}))
	return written
}

func TestReviveFreesABlockedPeer(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		near, far := bothEnds(t, a, b, Sink)
		assertEchoes(t, mustOpen(t, a, b, echoHeader)) // by now both ends have chosen the link
		n.setLoss(1)
		written := fillWindow(t, near)
		time.Sleep(40 * time.Second)

		n.setLoss(0)
		healed := time.Now()
		b.Revive(a.self)
		_, err := io.ReadFull(far, make([]byte, written))
		require.NoError(t, err)
		assert.Less(t, time.Since(healed), 2*time.Second)
	})
}

func TestLinkBlockedAtBothEnds(t *testing.T) {
	for name, inUse := range map[string]bool{"is replaced": false, "is kept for a stream in use": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newTestNet(t)
				a, b := n.pair(reachesWhileUp(n))
				serveEcho(b)
				kept := mustOpen(t, a, b, echoHeader)
				near, far := bothEnds(t, a, b, Duplex)
				n.setLoss(1)
				fillWindow(t, near)
				fillWindow(t, far)
				near.Close()
				if !inUse {
					kept.Close()
				}
				time.Sleep(20 * time.Second)

				n.setLoss(0)
				healed := time.Now()
				assertEchoes(t, mustOpen(t, a, b, echoHeader))
				if inUse {
					assertEchoes(t, kept)
				} else {
					assert.Less(t, time.Since(healed), doubtAfter+minRound+slowProbeGap+5*testRTT)
				}
			})
		})
	}
}

func TestABlockedLinkThatHasOnlyItsConnectionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a, b := n.pair(reachesWhileUp(n))
		near, far := bothEnds(t, a, b, Duplex)
		for _, s := range []*Stream{near, far} {
			s.link.mu.Lock()
			s.control = true
			s.link.mu.Unlock()
		}
		time.Sleep(2 * doubtAfter)
		n.setLoss(1)
		fillWindow(t, near)
		fillWindow(t, far)
		time.Sleep(30 * time.Second)

		n.setLoss(0)
		a.Revive(b.self)
		time.Sleep(minRound + slowProbeGap + testRTT)
		assert.Empty(t, a.Linked())
		assert.Empty(t, b.Linked())
	})
}

// Loss that the path outlives ends with no call to Revive.
func TestLinkIsSoonBackAfterHeavyLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a, b := n.pair(reachesWhileUp(n))
		near, far := bothEnds(t, a, b, Sink)
		time.Sleep(2 * doubtAfter)
		n.setLoss(0.999)
		require.NoError(t, near.Send([]byte("lost")))
		time.Sleep(20 * time.Second)

		n.setLoss(0)
		healed := time.Now()
		_, err := far.Next()
		require.NoError(t, err)
		assert.Less(t, time.Since(healed), slowProbeGap+2*testRTT)
	})
}

func TestSlowPeerKeepsItsLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		var asked atomic.Int32
		a, b := n.pair(reachesWhileUp(n), func(c *Config) {
			c.Authorize = func(identity.ID, Header) error {
				asked.Add(1)
				time.Sleep(8 * time.Second)
				return nil
			}
		})
		serveEcho(b)
		mustOpen(t, a, b, echoHeader)
		assert.EqualValues(t, 1, asked.Load())
	})
}

func TestProbesOnTheWire(t *testing.T) {
	assert.Equal(t, []byte{0, 0, 0, 0, 0, 0, 0, 0}, probeKeepAlive.marshal())
	assert.Equal(t, []byte{1, 0, 0, 0, 0, 0, 0, 0}, probeAsk.marshal())
	assert.Equal(t, []byte{2, 0, 0, 0, 0, 0, 0, 0}, probeEcho.marshal())
}

func TestAbandonedDialsLeaveRoomForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		n.thaw = time.Now().Add(wire.BindingLife)
		a, b := n.pair()
		serveEcho(b)
		var dialling sync.WaitGroup
		for from, to := range map[*Mux]*Mux{a: b, b: a} {
			dialling.Go(func() {
				for time.Until(n.thaw) > handshakeTimeout {
					_, err := from.Open(t.Context(), to.self, echoHeader)
					assert.ErrorIs(t, err, ErrUnreachable)
				}
			})
		}
		dialling.Wait()
		time.Sleep(time.Until(n.thaw) + 2*testRTT)
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
	})
}
