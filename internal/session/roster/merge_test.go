package roster

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRestoreRevokesInvitesInAnEpochOfItsOwn(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	inviteKey := h.invite(Invite{})
	first, second := h.restored(), h.restored()
	assert.NotEqual(t, first.last.Epoch, second.last.Epoch)
	assert.Greater(t, first.restored().last.Epoch, first.last.Epoch)
	follow(t, h.Roster, first.Roster)
	_, _, err := first.Admit(hostKey, newID(), "a", inviteKey, now)
	assert.ErrorIs(t, err, ErrInviteRevoked)
}

func TestMergeAfterAnOldBackup(t *testing.T) {
	old := newHost(t, "10.200.0.0/28")
	kept, gone, alsoGone := old.admit("kept"), old.admit("gone"), old.admit("also-gone")
	old.do(old.SetTags(hostKey, kept.ID, []string{"admin"}, now))
	restored := old.restored()

	old.remove(gone)
	old.do(old.SetTags(hostKey, kept.ID, nil, now))
	old.do(old.SetPolicy(hostKey, "later", nil, now))
	earlier, oldInvite := old.admit("twin"), old.invite(Invite{})

	restored.remove(alsoGone)
	restored.do(restored.Rename(hostKey, kept.ID, "renamed", now))
	later, newInvite := restored.admit("twin"), restored.invite(Invite{})
	require.Equal(t, earlier.IPv4, later.IPv4)

	before := restored.Roster
	merged := restored.do(restored.Merge(hostKey, whole(old.Roster), now))
	follow(t, old.Roster, merged)
	follow(t, before, merged)
	assert.Same(t, merged, restored.do(restored.Merge(hostKey, whole(old.Roster), now)))
	assert.Equal(t, before.last.Epoch, merged.last.Epoch, "a merge spends no epoch")

	assert.True(t, merged.Removed(gone.ID) && merged.Removed(alsoGone.ID))
	assert.Equal(t, "renamed", restored.member(kept).Name)
	assert.Empty(t, restored.member(kept).Tags, "a rename does not bring back a tag")
	assert.Equal(t, "later", merged.Policy().Source)
	a, b := restored.member(earlier), restored.member(later)
	assert.ElementsMatch(t, []string{"twin", "twin-2"}, []string{a.Name, b.Name})
	assert.NotEqual(t, a.IPv4, b.IPv4)
	_, _, err := merged.Admit(hostKey, newID(), "a", oldInvite, now)
	assert.ErrorIs(t, err, ErrInviteRevoked)
	restored.admitWith("a", newInvite)
}

func TestMergeIntoAFullRangeStillRemoves(t *testing.T) {
	old := newHost(t, "10.200.0.0/30")
	restored := old.restored()
	a, b := old.admit("a"), restored.admit("b")
	merged := restored.do(restored.Merge(hostKey, whole(old.Roster), now))
	assert.NotEqual(t, merged.Removed(a.ID), merged.Removed(b.ID))
	follow(t, old.Roster, merged)
}

// However a host was copied and restored, the one that merges the others'
// states brings all their followers along, and loses no member or removal.
func TestAllHistoriesSettle(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		hosts := []*host{newHost(t, "10.200.0.0/24")}
		for range 12 {
			h := hosts[rapid.IntRange(0, len(hosts)-1).Draw(t, "host")]
			switch rapid.SampledFrom([]string{"admit", "admit", "remove", "restore", "merge", "compact"}).Draw(t, "step") {
			case "admit":
				h.admit("twin")
			case "remove":
				if m := rapid.SampledFrom(slices.Collect(h.Members())).Draw(t, "member"); m.ID != hostKey.ID() {
					h.remove(m)
				}
			case "restore":
				hosts = append(hosts, h.restored())
			case "merge":
				h.do(h.Merge(hostKey, whole(hosts[rapid.IntRange(0, len(hosts)-1).Draw(t, "other")].Roster), now))
			case "compact":
				h.compact()
			}
		}
		last := *hosts[len(hosts)-1]
		for _, h := range hosts {
			last.do(last.Merge(hostKey, whole(h.Roster), now))
		}
		for _, h := range hosts {
			follow(t, h.Roster, last.Roster)
			for removal := range h.removals.all() {
				require.True(t, last.Removed(removal.ID))
			}
			for m := range h.Members() {
				if !slices.ContainsFunc(hosts, func(h *host) bool { return h.Removed(m.ID) }) {
					last.member(m)
				}
			}
		}
	})
}
