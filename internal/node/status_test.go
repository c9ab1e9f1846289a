package node

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/simnet"
)

func (m *machine) notices() string { return strings.Join(m.Status(m.w.Context()).Notices, " ") }

func TestStartingRaisesNoFalseAlarm(t *testing.T) {
	for alarm, opts := range map[string]api.HostOptions{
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
			time.Sleep(startGrace)
			assert.Contains(w, a.notices(), alarm)
		})
	}
}

func TestStatusSaysWhenItCouldNotAskWhoIsOnline(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, _ := w.twoHomes(api.HostOptions{})
		assert.Empty(w, a.notices())
		host.crash()
		assert.Contains(w, a.notices(), "Idle peers may be online")
	})
}
