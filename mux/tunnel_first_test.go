package mux

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/base/tally"
	"tunneld/internal/wire/pb"
	"tunneld/internal/wire/seal"
)

func TestTheFirstReplyTakesTwoRoundTrips(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		start := time.Now()
		trips := func() float64 { return float64(time.Since(start)) / float64(testRTT) }
		a.emit(1)
		b.expect(1, coldStart)
		there := trips()
		b.emit(2)
		a.expect(2, coldStart)
		if a.speaks == wireGuardHeader || b.speaks == wireGuardHeader {
			assert.Less(t, there, 4.0)
		} else {
			assert.InDelta(t, 1.5, there, 0.1)
			assert.InDelta(t, 2, trips(), 0.1)
		}
		for _, n := range []*tunnelNode{a, b} {
			n.expectNothing()
			assert.EqualValues(t, 1, n.counters.Tunnel.Tx.Packets.Load())
			assert.EqualValues(t, 1, n.counters.Tunnel.Rx.Packets.Load())
		}
	})
}

func TestFirstPacketsThatCrossArriveOnceAndInOrder(t *testing.T) {
	for gap := time.Duration(0); gap < 3*testRTT; gap += testRTT / 4 {
		eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
			for _, n := range []*tunnelNode{a, b} {
				n.emit(1)
				n.emit(2)
				time.Sleep(gap)
			}
			for _, n := range []*tunnelNode{a, b} {
				n.expect(1, coldStart)
				n.expect(2, coldStart)
				n.expectNothing()
			}
		})
	}
}

func TestAFirstPacketOfAnySizeArrivesWithItsChecksum(t *testing.T) {
	for _, size := range []int{1, maxFirstPacket - 40, maxFirstPacket - 39, 8900} {
		synctest.Test(t, func(t *testing.T) {
			a, b := pairOf(t, tunnelKind{queues: 1}, tunnelKind{queues: 1})
			r := a.run(1, size)
			r.Segment = size
			a.kernel.send(r)
			got, _ := b.kernel.taken()
			assert.Equal(t, r.Packets(), got)
		})
	}
}

func TestAFirstPacketIsJudgedAgainBeforeItRides(t *testing.T) {
	eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
		a.emit(1)
		synctest.Wait()
		a.denyOut.Store(true)
		b.expectNothing()
	})
}

func TestAPacketOnAStreamIsCheckedLikeAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		k := &streamKeying{stream: offerAs(t, a, packetsHeader, seal.PublicKey{})}
		for _, packet := range [][]byte{numberedPacket(b.addr, a.addr, 1), []byte("no packet")} {
			require.NoError(t, k.send(&pb.KeyExchange{Packet: packet}))
		}
		a.expectNothing()
		assert.Equal(t, 1, a.drops(tally.ForgedSource))
		assert.Equal(t, 1, a.drops(tally.BadPacket))
	})
}
