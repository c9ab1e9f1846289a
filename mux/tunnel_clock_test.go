package mux

import (
	"encoding/binary"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tai64n"
)

// stepClock makes it seem to the follower's WireGuard that the leader's clock has
// moved by step, by moving the timestamp that it remembers the other way.
func stepClock(leader, follower *tunnelNode, step time.Duration) {
	peer := follower.engine.wg.LookupPeer(leader.engine.publicKey)
	field := reflect.ValueOf(peer).Elem().FieldByName("handshake").FieldByName("lastTimestamp")
	last := (*tai64n.Timestamp)(field.Addr().UnsafePointer())
	binary.BigEndian.PutUint64(last[:], binary.BigEndian.Uint64(last[:])-uint64(step/time.Second))
}

// Only the leader sends timestamps. One from the past is refused as a replay,
// and the old keys carry on until a new pairing has forgotten it.
func TestTunnelOutlivesASteppedClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, step := range []time.Duration{-year, year} {
		t.Run(step.String(), func(t *testing.T) {
			eachWay(t, func(t *testing.T, a, b *tunnelNode) {
				warm(a, b)
				leader, follower := a, b
				if b.peer(a.key.ID()).shake.leads {
					leader, follower = b, a
				}
				first := follower.engine.wg.LookupPeer(leader.engine.publicKey)
				stepClock(leader, follower, step)
				for i := range uint32(2 * device.RejectAfterTime / time.Second) {
					time.Sleep(time.Second)
					a.emit(i)
					b.expect(i, coldStart)
				}
				require.Equal(t, step < 0, first != follower.engine.wg.LookupPeer(leader.engine.publicKey), "paired anew")
			})
		})
	}
}

func TestTunnelOutlivesAClockSetBackUnderLoad(t *testing.T) {
	eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
		a.engine.loadedUntil().Store(time.Now().AddDate(1, 0, 0).UnixNano())
		warm(a, b)
	})
}
