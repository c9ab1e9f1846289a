package store

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

func TestRaisingTheLevelIndexesTheHistory(t *testing.T) {
	s, r := hosting(t)
	r = must(r.SetPolicy(hostKey, "# kept", nil, time.Now()))
	require.NoError(t, s.SaveRoster(r))
	lost := roster.Event{Stamp: roster.Stamp{Epoch: 1, Seq: 1}, Kind: roster.EventPolicy, Detail: roster.PolicyLabel("# lost")}
	require.NoError(t, s.AddHistory([]roster.Event{lost}))
	require.NoError(t, s.SaveRoster(change(must(r.Raise(hostKey, time.Now())), 1)))

	s = reopen(t, s)
	var count uint64
	for _, blocks := range must(s.Tallies()) {
		count += Total(blocks).Count
	}
	assert.Len(t, must(s.History()), int(count))
	assert.Len(t, must(s.History(roster.EventPolicy)), 2)
	assert.Equal(t, "# kept", must(s.PolicyText(roster.PolicyLabel("# kept"))))
	assert.Equal(t, []string{lost.Detail}, must(s.LackingPolicies()))
	require.NoError(t, s.AddPolicyText("# lost"))
	assert.Empty(t, must(s.LackingPolicies()))

	require.NoError(t, s.db.Update(func(tx *bbolt.Tx) error { return history.delete(tx, eventKey(lost)) }))
	require.NoError(t, s.Close())
	_, err := Open(filepath.Dir(s.path))
	assert.ErrorIs(t, err, ErrDamaged)
}

func TestTheLogIsInOrderOfTimeAndKnowsWhatIsVoid(t *testing.T) {
	s, r := hosting(t)
	b, invite, clock := identity.NewKey(), identity.NewKey().ID(), time.Now()
	now := func() time.Time { clock = clock.Add(time.Second); return clock }
	step := func(next *roster.Roster, err error) {
		r = must(next, err)
		require.NoError(t, s.SaveRoster(r))
	}
	step(r.AddInvite(hostKey, roster.Invite{Key: invite, Uses: 1}, now()))
	admitted, _, err := r.Admit(hostKey, b.ID(), "b", invite, now())
	step(admitted, err)
	step(r.Raise(hostKey, now()))
	step(r.AddAdmin(hostKey, b.ID(), roster.RoleFull, now()))
	step(r.Rename(b, b.ID(), "first", now()))
	step(r.Rename(hostKey, b.ID(), "second", now()))
	step(r.Rename(b, b.ID(), "third", now()))
	seen := r
	step(r.Rename(b, b.ID(), "unseen", now()))
	revoked := must(seen.RemoveAdmin(hostKey, b.ID(), time.Time{}, now()))
	step(r.Apply(revoked.Since(roster.Head{})))
	for n := range 2 * roster.MaxHistory { // until the roster has forgotten b's events
		step(r.SetTags(hostKey, b.ID(), [][]string{{"x"}, {"y"}}[n%2], now()))
	}

	log := must(s.History())
	var names []string
	for _, e := range must(s.History(roster.EventRenamed)) {
		names = append(names, e.Name)
	}
	assert.Equal(t, []string{"first", "second", "third", "unseen"}, names)
	voided := r.Voided(log)
	void := slices.DeleteFunc(log, func(e roster.Event) bool { return !voided(e) })
	require.Len(t, void, 1)
	assert.Equal(t, "unseen", void[0].Name)
}

func TestABackupHasTheLatestPolicies(t *testing.T) {
	s, r := hosting(t)
	require.NoError(t, s.SetPrefs(Prefs{Host: new(Hosting)}))
	var labels []string
	for _, letter := range []string{"a", "b", "c"} {
		text := strings.Repeat(letter, maxBackupPolicies/3+1)
		r, labels = must(r.SetPolicy(hostKey, text, nil, time.Now())), append(labels, roster.PolicyLabel(text))
		require.NoError(t, s.SaveRoster(r))
	}
	heir := open(t, t.TempDir())
	require.NoError(t, heir.Restore(must(ParseBackup(must(must(s.Backup()).Encode()))), time.Now()))
	for i, label := range labels {
		assert.Equal(t, i > 0, must(heir.PolicyText(label)) != "", label)
	}
}

func TestHearsayOfARemovalNamesNoAdmin(t *testing.T) {
	s, _ := hosting(t)
	told := []roster.Event{{Stamp: roster.Stamp{Epoch: 1, Seq: 1}, Kind: roster.EventRemoved, Member: identity.NewKey().ID(), By: hostKey.ID()}}
	remover := func() identity.ID {
		by, removed, err := s.RemovedBy(told[0].Member)
		require.NoError(t, err)
		require.True(t, removed)
		return by
	}
	require.NoError(t, s.AddHearsay(told))
	assert.Zero(t, remover())
	require.NoError(t, s.AddHistory(told))
	assert.Equal(t, hostKey.ID(), remover(), "once it is seen signed")
	require.NoError(t, s.AddHearsay(told))
	assert.Equal(t, hostKey.ID(), remover())
}

func TestABackupOfALongLogKeepsEveryRemovedKey(t *testing.T) {
	s, _ := hosting(t)
	var log []roster.Event
	for n := range uint64(200) {
		log = append(log, roster.Event{Stamp: roster.Stamp{Epoch: 1, Seq: n}, Kind: roster.EventRemoved, Member: identity.NewKey().ID(), By: hostKey.ID()})
	}
	require.NoError(t, s.AddHistory(log))
	b := must(s.Backup())
	size := len(must(b.Encode()))
	require.Zero(t, must(b.Fit(size)))
	assert.Positive(t, must(b.Fit(size/2)))
	assert.InDelta(t, size/2-300, len(must(b.Encode())), 300)
	assert.Contains(t, removedIn(b.History), log[len(log)-1].Member)

	for range 2 { // the heir's own backup has them too
		heir := open(t, t.TempDir())
		require.NoError(t, heir.Restore(must(ParseBackup(must(b.Encode()))), time.Now()))
		for _, e := range log {
			_, removed, err := heir.RemovedBy(e.Member)
			require.NoError(t, err)
			require.True(t, removed)
		}
		b = must(heir.Backup())
	}
}
