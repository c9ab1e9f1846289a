package mux

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/tally"
)

func TestTunnelCountsWhatItDrops(t *testing.T) {
	eachWay(t, func(t *testing.T, a, _ *tunnelNode) {
		absent := netip.MustParseAddr("10.200.0.3")
		a.dev.in <- numberedPacket(a.addr, netip.MustParseAddr("10.200.0.4"), 0)
		a.routes.set(identity.ID{3}, netip.PrefixFrom(absent, 32))
		for range maxHeldPackets + 2 {
			a.dev.in <- numberedPacket(a.addr, absent, 0)
		}
		time.Sleep(2 * time.Minute)
		for reason, want := range map[tally.Reason]int{tally.NoRoute: 1, tally.HoldFull: 2, tally.HoldExpired: maxHeldPackets} {
			assert.EqualValues(t, want, a.counters.Drops[reason].Load(), reason)
		}
		assert.Zero(t, a.counters.Tunnel.Tx.Packets.Load())
	})
}

func TestFullInboxSaysHowManyItDropped(t *testing.T) {
	assert.Equal(t, 3, newInbox().put(nil, make([][]byte, maxInboxDatagrams+3)...))
}
