package node

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/peer/servers"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func (m *machine) notices() string { return strings.Join(m.Status(m.w.Context()).Notices, " ") }

func TestStartingRaisesNoFalseAlarm(t *testing.T) {
	for alarm, opts := range map[string]store.Hosting{
		"No rendezvous is connected": {},
		"The host is not connected":  {Direct: true},
	} {
		simulate(t, func(w *world) {
			host := w.machine("host", simnet.Public).mustHost(opts)
			a := w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
			assert.Empty(w, a.notices())
			a.down()
			a.resume()
			assert.Empty(w, a.notices())

			a.down()
			host.down()
			a.resume()
			assert.Contains(w, a.notices(), "Still connecting")
			time.Sleep(servers.StartGrace)
			assert.Contains(w, a.notices(), alarm)
		})
	}
}

func TestStatusSaysWhenItCouldNotAskWhoIsOnline(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, _ := w.twoHomes(store.Hosting{})
		assert.Empty(w, a.notices())
		host.crash()
		assert.Contains(w, a.notices(), "Idle peers may be online")
	})
}

func TestPingHasTheHostIntroduceAStranger(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, _ := w.twoHomes(store.Hosting{Direct: true})
		time.Sleep(time.Second)
		_, err := a.Observer.Ping(w.Context(), "b")
		assert.NoError(w, err)
	})
}
