package rendezvous

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/simnet"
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
