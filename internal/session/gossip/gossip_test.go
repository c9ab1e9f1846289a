package gossip

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

func news(head, update []byte) *pb.Control {
	return &pb.Control{Body: &pb.Control_Roster{Roster: &pb.RosterNews{Head: head, Update: update}}}
}

func TestAPeerThatIsBehindIsSentWhatItLacksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		a := s.Join("a")
		behind, b := a.Fork(), s.Join("b")
		head, err := behind.Current().Head().MarshalBinary()
		require.NoError(t, err)
		conv, end := rig.Recorded(a.ID)
		Topic(b.Roster, b.Log)(conv)(news(head, nil))
		time.Sleep(time.Minute)
		updates := 0
		for _, m := range end() {
			if update := m.GetRoster().GetUpdate(); len(update) > 0 {
				require.NoError(t, behind.Apply(update))
				updates++
			}
		}
		assert.Equal(t, 1, updates)
		assert.True(t, behind.Current().Has(b.ID))
	})
}

func TestTwoSidesOfADisputeStopTradingUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		a, key := s.Join("a"), s.Host.Key
		raised, err := a.Roster.Current().Raise(key, time.Now())
		require.NoError(t, err)
		ours, err := raised.SetRecoveryKey(key, key, identity.ID{1}, time.Now())
		require.NoError(t, err)
		theirs, err := raised.SetRecoveryKey(key, key, identity.ID{2}, time.Now())
		require.NoError(t, err)
		require.NoError(t, a.Roster.Apply(ours.Since(roster.Head{})))
		head, err := theirs.Head().MarshalBinary()
		require.NoError(t, err)

		conv, end := rig.Recorded(s.Host.ID)
		hear := Topic(a.Roster, a.Log)(conv)
		for range 10 {
			hear(news(head, theirs.Since(ours.Head())))
			synctest.Wait()
		}
		assert.Len(t, slices.DeleteFunc(end(), func(m *pb.Control) bool { return len(m.GetRoster().GetUpdate()) == 0 }), 1)
	})
}

// FuzzNews holds a member to the rosters that the host has signed.
func FuzzNews(f *testing.F) {
	s := rig.New(f)
	a := s.Join("a")
	before := a.Roster.Current()
	after, _ := s.Admit(before, "b")
	head, err := after.Head().MarshalBinary()
	require.NoError(f, err)
	genuine := after.Since(before.Head())
	f.Add(head, []byte(genuine), uint16(0), byte(0))
	f.Add(head, []byte(after.Since(roster.Head{})), uint16(40), byte(1))
	f.Add(head, []byte{}, uint16(0), byte(0))
	f.Fuzz(func(t *testing.T, theirs, update []byte, at uint16, flip byte) {
		if len(update) == 0 { // each process has its own keys, so seeds are genuine only in one
			update = slices.Clone(genuine)
		}
		update = slices.Clone(update)
		update[int(at)%len(update)] ^= flip
		l := a.Fork()
		conv, end := rig.Recorded(s.Host.ID)
		end() // so that a refusal does not pause
		Topic(l, a.Log)(conv)(news(theirs, update))
		if _, err := roster.ParseHead(theirs); err != nil {
			require.Same(t, before, l.Current())
		} else if l.Current() != before || bytes.Equal(update, genuine) {
			require.Equal(t, after.Head(), l.Current().Head())
			require.Empty(t, l.Current().Diff(after).Members)
		}
	})
}
