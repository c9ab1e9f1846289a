package authority

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

// An admin can come by an end date if one admin sets it while another grants the role.
func TestALapsedAdminCannotRenewItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		a := s.Join("a")
		s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			r, err := r.Raise(key, time.Now())
			require.NoError(t, err)
			r, err = r.AddAdmin(key, a.ID, roster.RoleFull, time.Now())
			require.NoError(t, err)
			return r.SetStanding(key, a.ID, roster.Standing{Until: time.Now()}, time.Now())
		})
		_, err := start(t, a).ExpireMember(t.Context(), "a", time.Time{}, false)
		require.ErrorContains(t, err, "cannot renew itself")
		renewed, err := start(t, s.Host).ExpireMember(t.Context(), "a", time.Time{}, false)
		require.NoError(t, err)
		assert.True(t, renewed.Active(time.Now()))
	})
}
