package guests

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/testing/rig"
)

func TestAProbeOfHealthAsksNoGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := rig.New(t).Host
		g := &Service{Config: Config{Mux: host.Mux, Tasks: host.Tasks, Log: host.Log, Shuns: func(identity.ID) bool { return false }}}
		report := api.Status{Peers: make([]api.Peer, 2)}
		phone, gateway := &report.Peers[0], &report.Peers[1]
		gateway.ID, gateway.Name, gateway.Online, phone.Gateway = identity.NewKey().ID(), "vps", true, "vps"

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		g.Report(ended, &report)
		assert.Empty(t, g.inquiries.to)
		g.Report(t.Context(), &report)
		assert.Len(t, g.inquiries.to, 1)
	})
}
