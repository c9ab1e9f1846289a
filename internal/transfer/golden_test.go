package transfer

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/pb"
)

func TestGoldenFraming(t *testing.T) {
	var stream bytes.Buffer
	w := newWire(&stream)
	require.NoError(t, w.write(&pb.FileOffer{Entries: 3}))
	require.NoError(t, w.out.Flush())
	assert.Equal(t, "\x02\x08\x03", stream.String())
}
