package alerts

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

// A team has two admins that hear of each other only through tell, and a member.
type team struct {
	t        *testing.T
	a, b, m  *rig.Member
	recovery identity.Key
}

func withTeam(t *testing.T, test func(*testing.T, team)) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		tm := team{t, s.Host, s.Join("b"), s.Join("m"), identity.NewKey()}
		s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			r = tm.must(r.Raise(key, time.Now()))
			r = tm.must(r.SetRecoveryKey(key, key, tm.recovery.ID(), time.Now()))
			return r.AddAdmin(key, tm.b.ID, roster.RoleFull, time.Now())
		})
		require.Empty(t, notices(tm.m))
		test(t, tm)
	})
}

func (tm team) must(r *roster.Roster, err error) *roster.Roster {
	require.NoError(tm.t, err)
	return r
}

func (tm team) sign(m *rig.Member, edit ledger.Edit) { require.NoError(tm.t, m.Roster.Change(edit)) }

func (tm team) setPolicy(m *rig.Member, text string) {
	time.Sleep(time.Second)
	tm.sign(m, func(r *roster.Roster) (*roster.Roster, error) { return r.SetPolicy(m.Key, text, nil, time.Now()) })
}

func (tm team) revoke(by, whom *rig.Member) {
	tm.sign(by, func(r *roster.Roster) (*roster.Roster, error) {
		return r.RemoveAdmin(by.Key, whom.ID, time.Time{}, time.Now())
	})
}

func tell(from, to *ledger.Ledger) error { return to.Apply(from.Current().Since(roster.Head{})) }

func notices(m *rig.Member) string {
	var report api.Status
	Alerts{m.Roster}.Report(m.Tasks.Context(), &report)
	return strings.Join(report.Notices, "\n")
}

func TestLevel1HasNoAlerts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		assert.Empty(t, silence(s.Host.Roster.Current(), time.Now().AddDate(20, 0, 0)))
		assert.Empty(t, notices(s.Host))
	})
}

func TestSilenceIsToldUntilAnAdminIsHeard(t *testing.T) {
	withTeam(t, func(t *testing.T, tm team) {
		time.Sleep(roster.DefaultSilence - time.Second)
		assert.Empty(t, notices(tm.m))
		time.Sleep(time.Second)
		assert.Regexp(t, "No admin has been heard since .* Bring host or b up", notices(tm.m))

		tm.sign(tm.b, func(r *roster.Roster) (*roster.Roster, error) {
			return r.SetSilence(tm.b.Key, roster.Silence{After: time.Hour, Strict: true}, time.Now())
		})
		require.NoError(t, tell(tm.b.Roster, tm.m.Roster))
		assert.Empty(t, notices(tm.m))
		time.Sleep(time.Hour)
		assert.Equal(t, doctor.VerdictFail, Alerts{tm.m.Roster}.Check(t.Context())[0].Verdict)
	})
}

func TestADuelIsToldUntilARecovery(t *testing.T) {
	withTeam(t, func(t *testing.T, tm team) {
		tm.revoke(tm.a, tm.b)
		tm.revoke(tm.b, tm.a)
		require.NoError(t, tell(tm.a.Roster, tm.m.Roster))
		require.ErrorIs(t, tell(tm.b.Roster, tm.m.Roster), roster.ErrDuel)
		assert.Contains(t, notices(tm.m), "sides with host")

		tm.sign(tm.m, func(r *roster.Roster) (*roster.Roster, error) {
			return r.Recover(tm.m.Key, tm.recovery, time.Time{}, time.Now())
		})
		assert.Empty(t, notices(tm.m))
		for _, former := range []*rig.Member{tm.a, tm.b} {
			require.NoError(t, tell(tm.m.Roster, former.Roster))
			assert.Contains(t, notices(former), "no longer an admin: m revoked it")
		}
	})
}

func TestAForkIsToldUntilItIsMendedOrRevoked(t *testing.T) {
	for _, mended := range []bool{true, false} {
		withTeam(t, func(t *testing.T, tm team) {
			twin := &rig.Member{Key: tm.b.Key, Roster: tm.b.Fork()}
			tm.setPolicy(tm.b, "# one")
			tm.setPolicy(twin, "# two")
			require.NoError(t, tell(tm.b.Roster, tm.m.Roster))
			require.ErrorIs(t, tell(twin.Roster, tm.m.Roster), roster.ErrDiverged)
			assert.Contains(t, notices(tm.m), "The admin b has signed two histories")
			if mended {
				require.NoError(t, tell(twin.Roster, tm.b.Roster))
				require.NoError(t, tell(tm.b.Roster, tm.m.Roster))
			} else {
				tm.revoke(tm.a, tm.b)
				require.NoError(t, tell(tm.a.Roster, tm.m.Roster))
			}
			assert.Empty(t, notices(tm.m))
		})
	}
}

func TestALostPolicyIsToldToItsAdmin(t *testing.T) {
	withTeam(t, func(t *testing.T, tm team) {
		tm.setPolicy(tm.a, "# lost")
		tm.setPolicy(tm.b, "# won")
		require.NoError(t, tell(tm.a.Roster, tm.b.Roster))
		require.NoError(t, tell(tm.b.Roster, tm.a.Roster))
		assert.Empty(t, notices(tm.b))
		assert.Regexp(t, "policy show --at [0-9a-f]{12}`", notices(tm.a))
		tm.setPolicy(tm.a, "# both")
		assert.Empty(t, notices(tm.a))
	})
}

func TestARevokedAdminIsToldForAMonth(t *testing.T) {
	withTeam(t, func(t *testing.T, tm team) {
		tm.revoke(tm.a, tm.b)
		require.NoError(t, tell(tm.a.Roster, tm.b.Roster))
		assert.Contains(t, notices(tm.b), "no longer an admin: host revoked it")
		assert.Empty(t, deposed(tm.b.Roster.Current(), tm.b.ID, time.Now().Add(deposedLife+time.Second)))
	})
}
