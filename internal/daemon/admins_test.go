package daemon

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// A growingSession is a roster that its founder edits.
type growingSession struct {
	t      *testing.T
	key    identity.Key
	r      *roster.Roster
	invite identity.ID
}

func newGrowingSession(t *testing.T) *growingSession {
	s := &growingSession{t: t, key: identity.NewKey(), invite: identity.NewKey().ID()}
	s.take(roster.Create(s.key, roster.Founding{Name: "host", Range4: netip.MustParsePrefix("10.201.0.0/16"), HostAddrs: []string{"192.0.2.1:6107"}}))
	s.take(s.r.AddInvite(s.key, roster.Invite{Key: s.invite, Uses: 2000, Expires: time.Now().Add(time.Hour)}, time.Now()))
	return s
}

func (s *growingSession) take(r *roster.Roster, err error) {
	require.NoError(s.t, err)
	s.r = r
}

func (s *growingSession) admit() identity.Key {
	key := identity.NewKey()
	r, _, err := s.r.Admit(s.key, key.ID(), "m"+key.ID().Short(), s.invite, time.Now())
	s.take(r, err)
	return key
}

func TestDoctorAdvisesOnlyALargeSession(t *testing.T) {
	s := newGrowingSession(t)
	advice := func() string { return fmt.Sprint(sessionAdvice(s.r, s.key.ID())) }
	for range manyRemovals + 1 {
		assert.Equal(t, "[]", advice())
		s.take(s.r.Remove(s.key, s.admit().ID(), roster.ReasonLeft, time.Now()))
	}
	assert.Contains(t, advice(), "tunneld level 2")
	s.take(s.r.Raise(s.key, time.Now()))
	for s.r.Len() < manyMembers {
		assert.Equal(t, "[]", advice())
		s.admit()
	}
	assert.Contains(t, advice(), "recovery-key create")
	assert.Empty(t, sessionAdvice(s.r, s.admit().ID()))
	s.take(s.r.SetRecoveryKey(s.key, s.key, identity.NewKey().ID(), time.Now()))
	assert.Equal(t, "[]", advice())
}

func TestAReviewListsTheLatestChanges(t *testing.T) {
	s, recovery := newGrowingSession(t), identity.NewKey()
	heir := s.admit()
	s.take(s.r.Raise(s.key, time.Now()))
	s.take(s.r.SetRecoveryKey(s.key, s.key, recovery.ID(), time.Now()))
	for i := range maxDeeds {
		s.take(s.r.Rename(s.key, heir.ID(), fmt.Sprint("name", i), time.Now()))
	}
	before := s.r
	s.take(before.Recover(heir, recovery, time.Time{}, time.Now()))

	review := new(daemon).review(before, s.r, heir.ID(), time.Time{})
	require.Len(t, review.Deeds, maxDeeds)
	assert.Equal(t, 3, review.Earlier)
	assert.Contains(t, review.Deeds[0].Undo, "members rename")
}
