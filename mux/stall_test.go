package mux

import (
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

// stall reads at full speed, stops, and returns what is then left unread.
func stall(t *testing.T, near, far *Stream, data []byte) int {
	read := make(chan error)
	require.NoError(t, far.SetDeadline(time.Now().Add(5*time.Second)))
	go func() {
		_, err := io.CopyN(io.Discard, far, maxStreamWindow)
		read <- err
	}()
	require.NoError(t, near.SetDeadline(time.Now().Add(5*time.Second)))
	n, err := near.Write(data)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, <-read, "the stream was held up")
	return n - maxStreamWindow
}

func TestStreamsThatStallAtFullSpeedHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		accepted := make(chan Connection, 1)
		defer NewConnectionManager(b, func(_ identity.ID, c Connection) { accepted <- c }).Close()
		manager := NewConnectionManager(a, func(identity.ID, Connection) {})
		defer manager.Close()
		control, err := manager.Connect(t.Context(), b.self)
		require.NoError(t, err)

		const fullSize = 17
		data := make([]byte, 3*maxStreamWindow)
		var stalled []*Stream
		unread := 0
		for i := range 40 {
			near, far := bothEnds(t, a, b, Sink)
			left := stall(t, near, far, data)
			if i < fullSize {
				require.Greater(t, left, maxStreamWindow*3/4, "the window did not grow")
			}
			stalled, unread = append(stalled, far), unread+left
		}
		assert.Less(t, unread, len(stalled)*firstStreamWindow+linkGrowth)

		assertEchoes(t, mustOpen(t, a, b, echoHeader))
		require.NoError(t, control.Send(data))
		message, err := (<-accepted).Next()
		require.NoError(t, err)
		assert.Len(t, message, len(data))

		for _, s := range stalled {
			require.NoError(t, s.Close())
		}
		near, far := bothEnds(t, a, b, Sink)
		assert.Greater(t, stall(t, near, far, data), maxStreamWindow*3/4, "closed streams kept their growth")
	})
}

func TestStreamWindowsCannotFillTheLinks(t *testing.T) {
	g, sum := growth{taken: map[quic.StreamID]int64{}}, int64(maxNotices*firstStreamWindow)
	for id := range quic.StreamID(2 * MaxStreams) {
		g.taken[id] = 0
		window := int64(firstStreamWindow)
		for window < maxStreamWindow && g.take(id, window) {
			window *= 2
		}
		sum += window
	}
	assert.LessOrEqual(t, sum, int64(97<<20))
	assert.Less(t, sum, int64(quicConfig().InitialConnectionReceiveWindow*3/4))
}
