package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestADeadServerDoesNotDelayAJoin(t *testing.T) {
	simulate(t, func(w *world) {
		_, working := w.serve(w.net.Host("working", simnet.Public), identity.NewKey())
		site := w.net.Host("dead", simnet.Public)
		dead, locator := w.serve(site, identity.NewKey())
		host := w.machine("host", simnet.Home).mustHost(store.Hosting{Rendezvous: []string{locator, working}})
		inv := host.invite(1, time.Hour)
		time.Sleep(time.Second)
		dead.Close()
		site.BlockUDP(true)

		a := w.machine("a", simnet.Home).mustJoin(inv)
		began := time.Now()
		assert.True(w, a.sees(host).Online) // up answers with a status
		assert.Less(w, time.Since(began), 300*time.Millisecond)
	})
}
