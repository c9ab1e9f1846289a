package underlay

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReaderThatIsFarBehindFindsTheSocketCrowded(t *testing.T) {
	if !isolated(t) {
		return
	}
	socket, err := System(Options{}).Listen(0)
	require.NoError(t, err)
	defer socket.Close()
	c, b := socket.(*conn), make([]byte, ReadSize)
	self := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), c.Port())
	_, size := receiveBuffer(c.fd)
	for range size / 500 {
		require.NoError(t, c.Write(b[:100], 100, self))
	}
	var crowded []bool
	for n, _, _ := c.ReadWaiting(b); n > 0; n, _, _ = c.ReadWaiting(b) {
		crowded = append(crowded, c.Crowded())
	}
	assert.True(t, crowded[crowdCheck])
	assert.NotContains(t, crowded[len(crowded)/2:], true)
}
