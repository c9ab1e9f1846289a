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
	"tunneld/internal/simnet"
	"tunneld/internal/wire"
)

func TestStoppedServerIsNotDialledByAllAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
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
		dialling := make(map[netip.AddrPort]bool)
		w.net.Tap(func(d simnet.Datagram) {
			mu.Lock()
			defer mu.Unlock()
			if handshake := d.Payload[0]&0x80 != 0; handshake {
				dialling[d.From] = true
			}
		})
		diallingAfter := func(d time.Duration) int {
			time.Sleep(d)
			mu.Lock()
			defer mu.Unlock()
			return len(dialling)
		}
		w.server.Close()
		assert.Less(w, diallingAfter(2*firstRetry), online*2/3)
		assert.Equal(w, online, diallingAfter(size*scatterPerMember))
	})
}

func TestAChangeReachesACrowdInTurns(t *testing.T) {
	simulate(t, func(w *world) {
		keys := make([]identity.Key, 2*heraldBatch+1)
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
			if d.From.Port() == w.server.Port() && wire.Type(d.Payload[0]).QUIC() && len(d.Payload) > 100 {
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
		assert.InDelta(w, heraldBatch, slices.Max(slices.Collect(maps.Values(sent))), 2, "packets in one instant")
	})
}
