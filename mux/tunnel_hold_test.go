package mux

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

func TestRunsForAnAbsentPeerLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pairOf(t, tunnelKind{queues: 1}, tunnelKind{queues: 1})
		absent, flood := netip.MustParseAddr("10.200.0.3"), a.run(1, 60_000)
		a.routes.set(identity.ID{3}, netip.PrefixFrom(absent, 32))
		flood.To, flood.UDP = netip.AddrPortFrom(absent, 80), true
		for range maxHeldPackets {
			a.kernel.send(flood)
		}
		r := a.run(2, 60_000)
		a.kernel.send(r)
		got, _ := b.kernel.taken()
		assert.Len(t, got, len(r.Packets()))
	})
}

func TestAFloodCannotKeepAPeerHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		next := uint32(2)
		a.divert.Store(new(func(d []byte) bool { // another packet comes while each is sent
			if isSealed(d) && len(d) > seal.Overhead && next < maxHeldPackets {
				a.hold(b.key.ID(), 0, &offload.Frame{Packet: numberedPacket(a.addr, b.addr, next)})
				next++
			}
			return false
		}))
		a.emit(0) // rides on the stream
		a.emit(1)
		for i := range uint32(1 + maxReleaseRounds) {
			b.expect(i, time.Second)
		}
		b.expectNothing()
		assert.NotNil(t, a.keys())
		assert.Equal(t, 1, a.drops(tally.HoldFull))
	})
}
