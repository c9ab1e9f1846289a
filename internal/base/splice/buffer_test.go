package splice

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLargeBuffersAreBounded(t *testing.T) {
	buffers := make([]buffer, maxLoans+1)
	for i := range buffers {
		buffers[i].small = make([]byte, smallSize)
		defer buffers[i].shrink()
	}
	for i := range maxLoans {
		assert.Len(t, buffers[i].after(smallSize), largeSize)
	}
	late := &buffers[maxLoans]
	assert.Len(t, late.after(smallSize), smallSize)
	assert.Len(t, buffers[0].after(smallSize-1), smallSize, "a stream that slows down")
	assert.Len(t, late.after(smallSize), largeSize)
}

func TestBytesSurviveChangesOfBuffer(t *testing.T) {
	sizes := []int{1, smallSize, largeSize + 1, 7, 3 * largeSize, smallSize - 1, largeSize}
	require.NoError(t, joined(t, func(t *testing.T, client, server end) {
		var sent bytes.Buffer
		go func() {
			defer client.Close()
			random := rand.NewChaCha8([32]byte{})
			for _, size := range sizes {
				piece := make([]byte, size)
				_, _ = random.Read(piece)
				_, _ = io.MultiWriter(&sent, client).Write(piece) // the reader sees a failure
			}
		}()
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent.Bytes(), got))
		server.Close()
	}))
	require.True(t, loans.TryAcquire(maxLoans), "every loan is returned")
	loans.Release(maxLoans)
}
