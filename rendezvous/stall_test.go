package rendezvous

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func TestHandshakeStartsOverWhenLossEnds(t *testing.T) {
	for outage := 2 * time.Second; outage < 9*time.Second; outage += time.Second {
		simulateWith(t, 0, func(w *world) {
			host := w.host()
			w.net.SetLoss(1)
			require.NoError(w, host.current().line.conn.CloseWithError(codeClosed, ""))
			time.Sleep(outage)

			w.net.SetLoss(0)
			host.mended.Notify()
			assert.NoError(w, host.Ready(w.within(stallAfter+200*time.Millisecond)), outage)
		})
	}
}

func TestRosterIsPublishedWhenLossEnds(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.host()
		w.net.SetLoss(1)
		w.admit(identity.NewKey())
		w.publish(host)
		time.Sleep(20 * time.Second)

		w.net.SetLoss(0)
		host.mended.Notify()
		time.Sleep(500 * time.Millisecond)
		w.locked(func() { assert.Equal(w, w.roster.Head(), w.server.sessions[w.session].roster.Head()) })
	})
}

func TestAnIdleMemberGetsAnUpdateSoonAfterLossEnds(t *testing.T) {
	for outage := 5 * time.Second; outage < 25*time.Second; outage += 4 * time.Second {
		simulate(t, func(w *world) {
			key := w.admit(identity.NewKey())
			host, m := w.host(), w.member(key)
			time.Sleep(2 * deliveryGap)
			m.machine.BlockUDP(true)
			w.admit(identity.NewKey())
			w.publish(host)
			time.Sleep(outage)

			m.machine.BlockUDP(false)
			time.Sleep(deliveryGap + 500*time.Millisecond)
			assert.Equal(w, w.roster.Head(), m.roster.Load().Head(), outage)
		})
	}
}

func TestRegistrationOutlivesLoss(t *testing.T) {
	simulateWith(t, 0, func(w *world) {
		host := w.host()
		conn := host.current().line.conn
		time.Sleep(2 * stallAfter)
		host.mended.Notify()
		time.Sleep(2 * stallAfter)
		assert.Same(w, conn, host.current().line.conn)
	})
}
