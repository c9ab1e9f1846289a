package rendezvous

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

func TestStoppedServerIsNotSoughtByAllAtOnce(t *testing.T) {
	simulateWith(t, 0, func(w *world) {
		const size, online = 400, 30
		var keys []identity.Key
		for range size {
			keys = append(keys, w.admit(identity.NewKey()))
		}
		for _, key := range keys[:online] {
			w.member(key)
		}
		time.Sleep(time.Second)

		var mu sync.Mutex
		seeking := make(map[netip.AddrPort]bool)
		w.net.Tap(func(d simnet.Datagram) {
			mu.Lock()
			defer mu.Unlock()
			assert.Zero(w, d.Payload[0]&0x80, "a handshake without a binding")
			if wire.Type(d.Payload[0]) == wire.TypeHello {
				seeking[d.From] = true
			}
		})
		seekingAfter := func(d time.Duration) int {
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			return len(seeking)
		}
		w.server.Close()
		assert.Less(w, seekingAfter(2*firstRetry), online*2/3)
		assert.Equal(w, online, seekingAfter(size*scatterPerHandshake))
	})
}

func TestAChangeReachesACrowdInTurns(t *testing.T) {
	simulate(t, func(w *world) {
		keys := make([]identity.Key, 2*announceBatch+1)
		for i := range keys {
			keys[i] = w.admit(identity.NewKey())
		}
		host := w.host()
		var members []*peer
		for _, key := range keys {
			members = append(members, w.member(key))
		}
		time.Sleep(time.Second)

		var mu sync.Mutex
		sent := make(map[time.Time]int)
		w.net.Tap(func(d simnet.Datagram) {
			mu.Lock()
			defer mu.Unlock()
			if d.From.Port() == w.server.Port() && isRequest(d.Payload) && len(d.Payload) > 100 {
				sent[time.Now()]++
			}
		})
		newcomer := w.admit(identity.NewKey())
		w.publish(host)
		time.Sleep(time.Second)
		for _, m := range members {
			_, ok := m.roster.Load().Member(newcomer.ID())
			assert.True(w, ok)
		}
		mu.Lock()
		defer mu.Unlock()
		assert.InDelta(w, announceBatch, slices.Max(slices.Collect(maps.Values(sent))), 2, "packets in one instant")
	})
}
