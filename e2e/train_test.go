//go:build linux

package e2e

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
	"tunneld/internal/wire"
)

// Trains form only on a quick path, so these labs have no delay.
func TestBulkTCPArrivesWhole(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags   []string
		relayed bool
		trains  bool
	}{
		"direct":           {trains: true},
		"relayed":          {relayed: true, trains: true},
		"without GSO":      {flags: []string{"--no-gso", "--no-gro"}, trains: true},
		"without offloads": {flags: []string{"--no-tun-offload"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Options{})
			session := hostOnServer(l)
			a, b := session.Join(l.Host("a", lab.Public)), session.Join(l.Host("b", lab.Public), test.flags...)
			start := 8 // of a fragment, after the UDP header
			if test.relayed {
				l.Cut(a.Host, b.Host)
				start += wire.RelayHeaderSize
			}
			b.Nft(`table inet trains { chain c { type filter hook input priority 0;
				udp dport 6107 @th,%d,8 %d @th,%d,16 >= %d counter; }; }`, 8*start, wire.TypeFragment, 8*(start+5), wire.MinTrain)
			b.ServeEcho(echoPort)
			message := make([]byte, 8<<20)
			_, _ = rand.NewChaCha8([32]byte{}).Read(message)
			for _, addr := range []netip.Addr{b.Self.IPv4, b.Self.IPv6} {
				a.AwaitPing(addr)
				conn, err := a.Dial(netip.AddrPortFrom(addr, echoPort))
				require.NoError(t, err)
				reply, err := lab.Echo(conn, message)
				require.NoError(t, err)
				require.True(t, bytes.Equal(message, reply), "the echo came back changed")
				require.NoError(t, conn.Close())
			}
			_, counter, _ := strings.Cut(b.Run("nft", "list", "table", "inet", "trains"), "packets ")
			large, err := strconv.Atoi(strings.Fields(counter)[0])
			require.NoError(t, err)
			assert.Equal(t, test.trains, large > 0)
		})
	}
}
