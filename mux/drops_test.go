package mux

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/base/tally"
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

func TestOnlyUnicastCountsAsRefused(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		refused := 0
		a.mux.cfg.Refused = func() { refused++ }
		send := func(to netip.Addr) int {
			refused = 0
			a.dev.in <- numberedPacket(a.addr, to, 0)
			synctest.Wait()
			return refused
		}
		a.denyOut.Store(true)
		assert.Equal(t, 1, send(b.addr))
		assert.Equal(t, 1, send(netip.MustParseAddr("10.200.0.4")))
		assert.Zero(t, send(netip.MustParseAddr("224.0.0.251")))
	})
}

func TestDatagramsThatNothingCanTakeAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, long := newTestNet(t).start(identity.NewKey()), make([]byte, maxDatagram+1)
		long[0] = 0x40 // QUIC
		m.Deliver(identity.ID{3}, [][]byte{{4}, long})
		assert.EqualValues(t, 1, m.cfg.Counters.Drops[tally.NoKeys].Load())
		assert.EqualValues(t, 1, m.cfg.Counters.Drops[tally.BadDatagram].Load())
	})
}
