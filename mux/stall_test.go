package mux

import (
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStalledStreamsShareOneWindow(t *testing.T) {
	const harmless = 17
	assert.Less(t, 2*MaxStreams*firstStreamWindow, linkWindow*3/4, "streams that are never read can stall the link")
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		const warmUp = maxStreamWindow
		data := make([]byte, warmUp+2*maxStreamWindow)
		// stall reads at full speed, stops, and returns what is then left unread.
		stall := func(near, far *Stream) int {
			read := make(chan int64)
			require.NoError(t, far.SetDeadline(time.Now().Add(5*time.Second)))
			go func() {
				n, _ := io.CopyN(io.Discard, far, warmUp) // falls short once the link is full
				read <- n
			}()
			require.NoError(t, near.SetDeadline(time.Now().Add(5*time.Second)))
			n, err := near.Write(data)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			return n - int(<-read)
		}
		var ends [linkWindow/maxStreamWindow + 8][2]*Stream
		for i := range ends {
			ends[i][0], ends[i][1] = bothEnds(t, a, b, Sink)
		}

		unread, last := 0, 0
		for _, end := range ends[:harmless] {
			last = stall(end[0], end[1])
			require.Greater(t, last, maxStreamWindow*3/4, "the window did not grow")
			unread += last
		}
		assertEchoes(t, mustOpen(t, a, b, echoHeader))

		for _, end := range ends[harmless:] {
			last = stall(end[0], end[1])
			unread += last
		}
		assert.LessOrEqual(t, unread, 48<<20)
		assert.Less(t, last, firstStreamWindow, "the link's window did not fill")

		for _, end := range ends {
			require.NoError(t, end[1].Close())
		}
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
	})
}
