package mux

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func manage(t *testing.T, m *Mux) (ConnectionManager, chan Connection) {
	accepted := make(chan Connection, 8)
	cm := NewConnectionManager(m, func(_ identity.ID, c Connection) { accepted <- c })
	t.Cleanup(func() { cm.Close() })
	return cm, accepted
}

// A connected is a Connection that cm opened to peer, from both ends.
type connected struct {
	*testNet
	cm        ConnectionManager
	peer      identity.ID
	near, far Connection
	accepted  chan Connection
}

func withConnection(t *testing.T, test func(t *testing.T, c connected)) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		cm, _ := manage(t, a)
		_, accepted := manage(t, b)
		near, err := cm.Connect(t.Context(), b.self)
		require.NoError(t, err)
		test(t, connected{n, cm, b.self, near, <-accepted, accepted})
	})
}

func assertCarries(t *testing.T, from, to Connection, message []byte) {
	t.Helper()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { assert.NoError(t, from.Send(message)) })
	got, err := to.Next()
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(message, got))
}

func assertClosed(t *testing.T, c Connection) {
	t.Helper()
	_, err := c.Next()
	assert.Equal(t, io.EOF, err)
	assert.Equal(t, io.EOF, c.Send(nil))
	assert.Empty(t, c.RemoteAddr())
	assert.NoError(t, c.Close())
}

func TestConnectionIsCachedUntilClosed(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		assert.Equal(t, c.peer.String(), c.near.RemoteAddr())
		again, err := c.cm.Connect(t.Context(), c.peer)
		require.NoError(t, err)
		assert.Same(t, c.near, again)

		go c.near.Close()
		<-c.near.(*connection).closed
		again, err = c.cm.Connect(t.Context(), c.peer)
		require.NoError(t, err)
		assertCarries(t, again, <-c.accepted, nil)
		assertClosed(t, c.far)
	})
}

func TestBothSidesConnectAtOnce(t *testing.T) {
	crossings(t, func(t *testing.T, low, high *Mux, start func(func(int))) {
		nodes := [2]*Mux{low, high}
		var managers [2]ConnectionManager
		var accepted [2]chan Connection
		var ends [2]Connection
		for i, m := range nodes {
			managers[i], accepted[i] = manage(t, m)
		}
		start(func(i int) {
			var err error
			if ends[i], err = managers[i].Connect(t.Context(), nodes[1-i].self); assert.NoError(t, err) {
				assert.NoError(t, ends[i].Send([]byte{byte(i)}))
			}
		})
		time.Sleep(3 * handshakeTimeout)
		for i, c := range ends {
			message, err := c.Next()
			require.NoError(t, err)
			assert.Equal(t, []byte{byte(1 - i)}, message)
			cached, err := managers[i].Connect(t.Context(), nodes[1-i].self)
			require.NoError(t, err)
			assert.Same(t, c, cached)
		}
		assert.Equal(t, 1, len(accepted[0])+len(accepted[1]))
	})
}

func TestConnectionCarriesLargeMessages(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		assert.ErrorIs(t, c.near.Send(make([]byte, maxMessage+1)), errTooLarge)
		assertCarries(t, c.near, c.far, noise(8<<20))
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		c.setLoss(0.1)
		for i := range 100 {
			require.NoError(t, c.near.Send(noise(i)))
		}
		require.NoError(t, c.near.Close())
		c.setLoss(1)
		for i := range 100 {
			message, err := c.far.Next()
			require.NoError(t, err)
			assert.Equal(t, noise(i), message)
		}
		assertClosed(t, c.near)
		assertClosed(t, c.far)
	})
}

func TestCloseHasALimit(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		c.setLoss(1)
		require.NoError(t, c.near.Send([]byte("lost")))
		start := time.Now()
		assert.ErrorContains(t, c.near.Close(), "did not confirm")
		assert.Equal(t, closeTimeout, time.Since(start))
	})
}

func TestCloseInterruptsSendAndNext(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		require.NoError(t, c.near.Send([]byte("whole")))
		start := time.Now()
		var calls sync.WaitGroup
		calls.Go(func() {
			assert.Equal(t, io.EOF, c.near.Send(make([]byte, maxMessage)))
			assert.Equal(t, testRTT, time.Since(start))
		})
		calls.Go(func() {
			_, err := c.near.Next()
			assert.Equal(t, io.EOF, err)
			assert.Equal(t, testRTT, time.Since(start))
		})
		time.Sleep(testRTT)
		assert.NoError(t, c.near.Close())
		calls.Wait()
		message, err := c.far.Next()
		require.NoError(t, err)
		assert.Equal(t, "whole", string(message))
		assertClosed(t, c.far)
	})
}

func TestSendBlocksUntilThePeerReadsOrCloses(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		time.AfterFunc(time.Minute, func() { c.far.Close() })
		start, sent := time.Now(), 0
		for c.near.Send(make([]byte, 256)) == nil {
			if time.Since(start) < time.Minute {
				sent++
			}
		}
		assert.Greater(t, time.Since(start), time.Minute)
		assert.Less(t, sent*256, inboxBytes)
	})
}

func TestCancelledConnect(t *testing.T) {
	for patience := testRTT / 4; patience < 2*testRTT; patience += testRTT / 2 {
		eitherWay(t, func(t *testing.T, _ *testNet, a, b *Mux) {
			cm, _ := manage(t, a)
			other, _ := manage(t, b)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(patience, cancel)
			_, err := cm.Connect(ctx, b.self)
			assert.ErrorIs(t, err, context.Canceled)

			near, err := cm.Connect(t.Context(), b.self)
			require.NoError(t, err)
			far, err := other.Connect(t.Context(), a.self)
			require.NoError(t, err)
			assertCarries(t, near, far, []byte("hello"))
		})
	}
}

func TestConnectionEndsWithItsIdleLink(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		start := time.Now()
		assertClosed(t, c.near)
		assert.InDelta(t, idleTimeout, time.Since(start), float64(keepAlive))
		assertClosed(t, c.far)
	})
}

func TestManagerClose(t *testing.T) {
	withConnection(t, func(t *testing.T, c connected) {
		time.AfterFunc(time.Second, func() { assert.NoError(t, c.cm.Close()) })
		_, err := c.cm.Connect(t.Context(), identity.NewKey().ID())
		assert.ErrorIs(t, err, net.ErrClosed)
		assertClosed(t, c.near)
		assertClosed(t, c.far)
		assert.NoError(t, c.cm.Close())
	})
}
