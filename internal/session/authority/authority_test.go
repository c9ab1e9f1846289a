package authority

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/rig/online"
	"tunneld/internal/testing/simnet"
)

func start(t *testing.T, m *rig.Member) *Authority {
	network := simnet.New(1).Host("machine", simnet.Public)
	site, err := OpenSite(SiteConfig{Key: m.Key, Options: store.Hosting{Direct: true}, Network: network})
	require.NoError(t, err)
	return Start(Config{
		Key: m.Key, Roster: m.Roster, Store: m.Store(), Transport: online.Transport(t, m, network),
		Control: rig.Conversations{}, Site: site, Network: network, Tasks: m.Tasks, Log: m.Log,
	})
}

func TestOnlyTheHostSigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		a, b := s.Join("a"), s.Join("b")
		_, err := start(t, a).RemoveMember("b")
		require.ErrorContains(t, err, "run `tunneld members remove` on host")
		assert.True(t, a.Roster.Current().Has(b.ID))

		removed, err := start(t, s.Host).RemoveMember("b")
		require.NoError(t, err)
		assert.Equal(t, b.ID, removed.ID)
		assert.True(t, s.Host.Roster.Current().Removed(b.ID))
	})
}

func TestAnAbsentEphemeralMemberIsRemovedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, joiner := rig.New(t), identity.NewKey().ID()
		lasting, host := s.Join("lasting"), start(t, s.Host)
		issued, err := host.Invite(roster.Invite{Uses: 1, Ephemeral: true})
		require.NoError(t, err)
		require.NoError(t, host.Admit(roster.Joiner{ID: joiner, Name: "job", Invite: issued.Key}))
		time.Sleep(LoneLife - time.Minute)
		assert.True(t, host.Roster.Current().Has(joiner))
		time.Sleep(3 * time.Minute)
		assert.False(t, host.Roster.Current().Has(joiner))
		assert.True(t, host.Roster.Current().Has(lasting.ID))
	})
}

func TestAddingTheHostAsAnAdminLeavesTheLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		require.ErrorContains(t, start(t, s.Host).AddAdmin(t.Context(), "host", roster.RoleFull, true), "name another member")
		assert.Equal(t, roster.Level1, s.Host.Roster.Current().Level())
	})
}
