package netmap

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMoveKeepsTheHostPart(t *testing.T) {
	for _, c := range []struct{ addr, network, want string }{
		{"10.77.3.200", "192.168.4.0/23", "192.168.5.200"},
		{"10.77.3.200", "192.168.4.1/32", "192.168.4.1"},
		{"fd01:0:0:1::9", "fd50::/63", "fd50:0:0:1::9"},
	} {
		assert.Equal(t, c.want, Move(netip.MustParseAddr(c.addr), netip.MustParsePrefix(c.network)).String())
	}
}
