package routing

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestTheTunnelIsRefreshedOnlyForWhatConcernsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, refreshed := rig.New(t), 0
		host := s.Host
		rt, err := Start(Config{
			Roster: host.Roster, Signer: s, Store: host.Store(), Router: NewRouter(host.Roster),
			Refresh: func() { refreshed++ }, Serve: func(roster.Routes) {}, Tasks: host.Tasks, Log: host.Log,
		})
		require.NoError(t, err)
		remove := func(m *rig.Member) {
			s.Must(func(r *roster.Roster, _ identity.Key) (*roster.Roster, error) { return s.Remove(r, m.ID), nil })
		}
		a, b := s.Join("a"), s.Join("b")
		addr := ledger.Me(a.Roster).IPv4
		via, _ := rt.Router.Route(addr)
		assert.Equal(t, a.ID, via)
		assert.Equal(t, 1, refreshed, "at the start, and not for a join")

		remove(a)
		_, routed := rt.Router.Route(addr)
		assert.False(t, routed)
		require.NoError(t, rt.Close())
		remove(b)
		assert.Equal(t, 2, refreshed, "for a removal, and not after Close")
	})
}
