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

func TestStreamsStalledAtFullSpeedHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		const warmUp = maxStreamWindow
		data := make([]byte, warmUp+2*maxStreamWindow)
		for unread := 0; unread <= 64<<20; {
			near, far := bothEnds(t, a, b, Sink)
			go io.CopyN(io.Discard, far, warmUp)
			require.NoError(t, near.SetDeadline(time.Now().Add(10*time.Second)))
			n, err := near.Write(data)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Greater(t, n, warmUp+firstStreamWindow, "the window did not grow")
			assert.LessOrEqual(t, n, warmUp+maxStreamWindow)
			unread += n - warmUp
		}
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
	})
}
