package guests

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/machine/endpoint"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

func TestAGatewayCannotWriteIntoAGuestsFile(t *testing.T) {
	_, _, err := guestEndpoint("a", endpoint.Endpoint{}, &pb.GatewayTerms{Port: 1, Host: "x\nPostUp = true"})
	assert.ErrorContains(t, err, "no address")
}

func TestOnlyTheHostQueriesAGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		start := func(m *rig.Member) *Service {
			return Start(Config{Roster: m.Roster, Store: m.Store(), Mux: m.Mux, Control: rig.Conversations{}, Tasks: m.Tasks})
		}
		start(session.Host)
		_, err := start(session.Join("a")).queryGateway(t.Context(), session.Host.ID, &pb.GatewayQuery{First: true})
		assert.ErrorContains(t, err, "only the session's host")
	})
}
