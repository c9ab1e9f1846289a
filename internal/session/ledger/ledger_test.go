package ledger_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/rig"
)

// stored returns the host's ledger on a disk, and a member to remove from it.
func stored(t *testing.T) (_ *ledger.Ledger, _ *store.Store, member identity.ID, remove ledger.Edit) {
	s := rig.New(t)
	member, disk := s.Join("a").ID, s.Host.Store()
	require.NoError(t, s.Host.Roster.Commit(disk))
	return s.Host.Roster, disk, member, func(r *roster.Roster) (*roster.Roster, error) { return s.Remove(r, member), nil }
}

func TestARemovalReachesTheFilterBeforeTheDisk(t *testing.T) {
	l, disk, _, remove := stored(t)
	before := l.Current().Head()
	var told []string
	note := func(who string) func(roster.Diff) {
		return func(d roster.Diff) {
			if saved, err := disk.SavedHead(); assert.NoError(t, err) && len(d.Removed()) > 0 {
				told = append(told, fmt.Sprint(who, " saved=", !saved.Equal(before)))
			}
		}
	}
	l.FollowFirst(note("filter"))
	l.Follow(note("other"))
	require.NoError(t, l.Change(remove))
	assert.Equal(t, []string{"filter saved=false", "filter saved=true", "other saved=true"}, told)
}

func TestARemovalThatFailsIsUndone(t *testing.T) {
	l, disk, member, remove := stored(t)
	var allowed []bool
	l.FollowFirst(func(d roster.Diff) {
		for _, c := range d.Members {
			if c.ID() == member {
				allowed = append(allowed, c.Is != nil)
			}
		}
	})
	require.NoError(t, disk.Close())
	require.ErrorContains(t, l.Change(remove), "cannot save")
	assert.Equal(t, []bool{true, false, true}, allowed)
	assert.True(t, l.Current().Has(member))
}

func TestEarlierNewsDoesNotUndoARemoval(t *testing.T) {
	s := rig.New(t)
	l, gone := s.Host.Roster, map[identity.ID]bool{}
	l.FollowFirst(func(d roster.Diff) {
		for _, c := range d.Members {
			assert.False(t, gone[c.ID()] && c.Is != nil, "let back in")
			gone[c.ID()] = c.Is == nil
		}
	})
	var changing sync.WaitGroup
	for range 8 {
		changing.Go(func() {
			for range 50 {
				assert.NoError(t, l.Change(func(r *roster.Roster) (*roster.Roster, error) {
					if m, ok := r.ByName("a"); ok {
						return s.Remove(r, m.ID), nil
					}
					r, _ = s.Admit(r, "b")
					return r.Rename(s.Host.Key, slices.Collect(r.Members())[1].ID, "a", time.Now())
				}))
			}
		})
	}
	changing.Wait()
	told, _ := l.Watch()
	assert.Same(t, l.Current(), told)
}

func TestTheLogHasEveryEventOfALongChange(t *testing.T) {
	const invites = 2 * roster.MaxHistory
	for _, level := range []roster.Level{roster.Level1, roster.Level2} {
		s := rig.New(t)
		l, disk, key := s.Host.Roster, s.Host.Store(), s.Host.Key
		require.NoError(t, l.Commit(disk))
		require.NoError(t, l.Change(func(r *roster.Roster) (_ *roster.Roster, err error) {
			if level == roster.Level2 {
				r, err = r.Raise(key, time.Now())
			}
			for n := 0; n < invites && err == nil; n++ {
				r, err = r.AddInvite(key, roster.Invite{Key: identity.NewKey().ID(), Uses: 1}, time.Now())
			}
			return r, err
		}))
		logged, err := disk.History(roster.EventInvited)
		require.NoError(t, err)
		assert.Len(t, logged, 1+invites, "with the rig's own, at level %d", level)
		assert.Empty(t, l.Current().Signed(), "a saved event is not held")
	}
}
