package rendezvous

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/wire"
)

func TestAWakeWithNoNewsKeepsALostUpdateFollowedUp(t *testing.T) {
	for outage := 3 * time.Second; outage < 20*time.Second; outage += 2 * time.Second {
		simulate(t, func(w *world) {
			key := w.admit(identity.NewKey())
			host, m := w.host(), w.member(key)
			time.Sleep(2 * deliveryGap)
			m.machine.BlockUDP(true)
			w.admit(identity.NewKey())
			w.publish(host)
			time.Sleep(3*deliveryGap + 100*time.Millisecond) // QUIC now waits longer than a check does
			w.locked(func() { w.server.sessions[w.session].participants[wire.TagOf(key.ID())].notify() })
			time.Sleep(outage)

			m.machine.BlockUDP(false)
			time.Sleep(deliveryGap + 500*time.Millisecond)
			assert.Equal(w, w.roster.Head(), m.roster.Load().Head(), outage)
		})
	}
}
