package roster

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// withThief returns a founder, a second full admin, and a plain member.
func withThief(t *testing.T) (founder, thief, member *node) {
	crew := newCrew(t, "10.200.0.0/16", RoleFull, RoleNone)
	return crew[0], crew[1], crew[2]
}

func (n *node) refuses(u Update, why error) {
	before := n.Roster
	require.ErrorIs(n.t, n.receive(u), why)
	require.Same(n.t, before, n.Roster)
}

// eitherWay runs a test with a revocation for the cure, and with a recovery. The cured
// roster must then reach each of the others, and open again.
func eitherWay(t *testing.T, founder, thief *node, others []*node, check func(t *testing.T, cured *node)) {
	for name, cure := range map[string]func(*node){"revoked": func(n *node) { n.revoke(thief) }, "recovered": (*node).recover} {
		t.Run(name, func(t *testing.T) {
			cured := &node{founder.Roster, founder.key, t}
			cure(cured)
			assert.Equal(t, RoleNone, cured.Role(thief.id()))
			for _, n := range others {
				n = &node{n.Roster, n.key, t}
				n.follow(cured)
				requireSame(t, cured.Roster, n.Roster)
			}
			cured.reopen()
			check(t, cured)
		})
	}
}

func TestTwoHistoriesEndWithTheirSigner(t *testing.T) {
	founder, thief, member := withThief(t)
	twin := thief.copy()
	thief.admit("seen")
	twin.admit("unseen")
	founder.follow(thief)
	member.follow(twin)
	member.refuses(founder.Since(member.Head()), ErrDiverged)

	founder.admit("honest")
	var fork *ForkError
	require.ErrorAs(t, member.hear(founder), &fork)
	assert.Equal(t, thief.id(), fork.Admin)
	assert.Contains(t, memberNames(member.Roster), "honest", "other chains go on")

	eitherWay(t, founder, thief, []*node{member}, func(t *testing.T, cured *node) {
		assert.Equal(t, []string{"honest", "host", "node0", "node1", "seen"}, memberNames(cured.Roster))
	})
}

func TestAnHonestAdminClosesItsFork(t *testing.T) {
	founder, admin, member := withThief(t)
	gone, late := admin.admit("gone"), admin.admit("late")
	twin := admin.copy()
	admin.admit("a")
	twin.remove(gone.ID)
	member.follow(twin)
	require.NoError(t, admin.receive(whole(member.Roster)))
	twin.remove(late.ID) // before it hears that its chain is closed
	twin.follow(admin)
	for _, n := range []*node{admin, member, founder} {
		n.follow(twin)
		requireSame(t, twin.Roster, n.Roster)
	}
	assert.Equal(t, []string{"a", "host", "node0", "node1"}, memberNames(member.Roster))
}

func TestBackdatingGetsNothingPastTheCutOff(t *testing.T) {
	founder, thief, member := withThief(t)
	longAgo := now.AddDate(-10, 0, 0)
	founder.revoke(thief)
	invite := thief.invite(Invite{})
	r, _, err := thief.Admit(thief.key, newID(), "mole", invite.ID(), longAgo)
	thief.do(r, err)
	thief.do(thief.Remove(thief.key, member.id(), ReasonRemoved, longAgo))

	founder.refuses(whole(thief.Roster), ErrRevoked)
	member.follow(thief)
	member.follow(founder)
	requireSame(t, founder.Roster, member.Roster)
}

func TestADisguisedRemovalIsUndone(t *testing.T) {
	founder, thief, _ := withThief(t)
	victim := founder.admit("victim")
	thief.follow(founder)
	thief.forge(Removal{ID: victim.ID, Name: "victim", Time: now.AddDate(-10, 0, 0), Ephemeral: true}.encode())
	founder.follow(thief)
	require.False(t, founder.Has(victim.ID))
	founder.do(founder.RemoveAdmin(hostKey, thief.id(), now.Add(-time.Hour), now))
	back, _ := founder.Member(victim.ID)
	assert.Equal(t, victim, back)
}

func TestARemovalLoggedInAnothersNameIsNotProved(t *testing.T) {
	founder, thief, member := withThief(t)
	gone := founder.admit("gone")
	founder.remove(gone.ID)
	thief.follow(founder)
	lie := Event{Stamp: founder.chain().last().Stamp, Time: now.Add(time.Hour), Kind: EventRemoved, Member: member.id(), By: founder.id()}
	astray := lie
	astray.Epoch++
	thief.forge(lie.encode(), astray.encode())
	founder.follow(thief)

	var proved []bool
	for e := range founder.History(Head{}) {
		if e.Kind == EventRemoved {
			proved = append(proved, founder.Proves(e))
		}
	}
	assert.Equal(t, []bool{true, false, false}, proved)
}

func TestHugeStampsEndWithTheirSigner(t *testing.T) {
	founder, thief, member := withThief(t)
	huge := Stamp{math.MaxUint64, math.MaxUint64}
	changes := []*pb.RosterChange{
		Policy{Source: "stolen", Set: huge}.encode(),
		Member{ID: member.id(), Tags: []string{"stolen"}, tagsSet: huge}.encodeEdit(),
		reach{hostAddrs: []string{"192.0.2.1:1"}, hostAddrsSet: huge}.encode(),
		Silence{After: minSilence, Strict: true, set: huge}.encode(),
	}
	for i := range MaxHistory {
		changes = append(changes, Event{Stamp: Stamp{1, uint64(i)}, Time: now.AddDate(50, 0, 0), Kind: "noise"}.encode())
	}
	thief.forge(changes...)
	founder.follow(thief)
	_, err := founder.SetPolicy(hostKey, "ours", nil, now)
	require.ErrorContains(t, err, "remove that admin")

	eitherWay(t, founder, thief, []*node{member}, func(t *testing.T, n *node) {
		n.do(n.SetPolicy(hostKey, "ours", nil, now))
		n.do(n.SetTags(hostKey, member.id(), nil, now))
		n.do(n.SetHostAddrs(hostKey, []string{"192.0.2.2:1"}, now))
		n.do(n.SetSilence(hostKey, Silence{After: time.Hour}, now))
		m, _ := n.Member(member.id())
		assert.Empty(t, m.Tags)
		assert.Equal(t, "ours", n.Policy().Source)
		assert.Equal(t, []string{"192.0.2.2:1"}, n.HostAddrs())
		assert.Equal(t, Silence{After: time.Hour}, n.Silence())
		assert.Less(t, n.events.len(), MaxHistory)
	})
}

func TestAFloodOfRecordsCostsNoOtherChainAMember(t *testing.T) {
	founder, thief, member := withThief(t)
	tags := slices.Repeat([]string{strings.Repeat("t", maxLabel)}, 250)
	flood := func(size int) (changes []*pb.RosterChange) {
		for i := range size / (16 << 10) {
			changes = append(changes, Member{ID: newID(), Name: fmt.Sprint("m", i), Joined: now.AddDate(-1, 0, 0), Tags: tags, offset: uint32(9000 + i)}.encode())
		}
		return changes
	}
	thief.forge(Policy{Source: strings.Repeat("#", growthLimit-1<<20), Set: Stamp{1, 1}}.encode())
	founder.follow(thief)
	founder.refuses(thief.entry(flood(3<<19)...), ErrFull)
	thief.forge(flood(9 << 17)...)
	founder.follow(thief)
	require.Greater(t, founder.team.size(), growthLimit)

	eitherWay(t, founder, thief, []*node{member}, func(t *testing.T, n *node) {
		assert.Subset(t, memberNames(n.Roster), []string{"host", "node0", "node1"})
		n.do(n.SetPolicy(hostKey, "ours", nil, now))
		n.admit("after")
	})
}

func TestAFloodOfClashesIsSettled(t *testing.T) {
	crew := newCrew(t, "10.200.0.0/22", RoleFull)
	founder, thief := crew[0], crew[1]
	var changes []*pb.RosterChange
	for i := range 1100 {
		changes = append(changes, Member{ID: identity.ID{30: byte(i >> 8), 31: byte(i)}, Name: "host", Joined: now, offset: 1}.encode())
	}
	founder.do(founder.Apply(thief.entry(changes...)))
	assert.Equal(t, int(founder.ranges.size()), founder.Len())
	assert.Equal(t, "host", founder.Host().Name)
}

func TestAFloodOfChains(t *testing.T) {
	founder, thief, member := withThief(t)
	begin := func(nonce uint64) Update {
		rec, err := newChain(thief.grant(), nonce).sign(thief.key, now, nil, nil)
		require.NoError(t, err)
		return rec.signed
	}
	for nonce := range uint64(MaxChains) {
		require.NoError(t, founder.receive(begin(nonce)))
	}
	founder.refuses(begin(MaxChains), ErrFull)
	member.follow(founder)
	eitherWay(t, founder, thief, []*node{member}, func(t *testing.T, n *node) { assert.Len(t, n.team.chains, 1) })
}

func TestAFloodOfActs(t *testing.T) {
	for _, kind := range []pb.RosterAct_Kind{pb.RosterAct_GRANT, pb.RosterAct_REVOCATION} {
		t.Run(kind.String(), func(t *testing.T) {
			founder, thief, member := withThief(t)
			for _, n := range []*node{founder, member} { // each gets a flood of its own
				var flood Update
				for range MaxActs + 10 {
					flood = append(flood, thief.act(thief.grant(), kind, newID()).signed...)
				}
				require.NoError(t, n.receive(flood))
				require.Len(t, n.team.acts.rest, MaxActs)
			}
			_, err := founder.AddAdmin(hostKey, member.id(), RoleFull, now)
			require.ErrorIs(t, err, ErrFull)
			eitherWay(t, founder, thief, []*node{member}, func(t *testing.T, n *node) {
				assert.Len(t, n.Admins(), 1)
				n.do(n.AddAdmin(hostKey, member.id(), RoleFull, now))
			})
		})
	}
}

func TestAdminLimit(t *testing.T) {
	crew := newCrew(t, "10.200.0.0/16", append(slices.Repeat([]Role{RoleAdmit}, MaxAdmins-1), RoleNone)...)
	_, err := crew[0].AddAdmin(hostKey, crew[MaxAdmins].id(), RoleAdmit, now)
	assert.ErrorIs(t, err, ErrFull)
}

func TestARemovedAdminCannotStrikeBack(t *testing.T) {
	for name, strike := range map[string]func(founder, thief, puppet *node) *node{
		"itself": func(founder, thief, _ *node) *node {
			thief.revoke(founder)
			return thief
		},
		"through one that it grants": func(founder, _, puppet *node) *node {
			puppet.revoke(founder)
			return puppet
		},
		"by a second revocation, which keeps that grant": func(_, thief, puppet *node) *node {
			puppet.revoke(thief)
			return puppet
		},
	} {
		t.Run(name, func(t *testing.T) {
			crew := newCrew(t, "10.200.0.0/16", RoleFull, RoleNone, RoleNone)
			founder, thief, puppet, member := crew[0], crew[1], crew[2], crew[3]
			founder.revoke(thief)
			member.follow(founder)
			thief.do(thief.AddAdmin(thief.key, puppet.id(), RoleFull, now))
			puppet.follow(thief)
			striker := strike(founder, thief, puppet)
			both := slices.Concat(whole(striker.Roster), founder.Since(Head{marks: founder.head.marks}))
			for _, n := range []*node{founder, member} {
				n.refuses(whole(striker.Roster), ErrDuel)
				n.reopen()
				before := n.Roster
				require.Error(t, n.receive(both))
				require.Same(t, before, n.Roster)
			}
			if fork, err := Open(session, both); err == nil && !fork.Head().Equal(founder.Head()) {
				assert.False(t, fork.HasPins(founder.Pins()), "a joiner takes the fork")
			}
			assert.True(t, member.HasPins(founder.Pins()))

			member.recover()
			for _, n := range crew[:3] {
				n.follow(member)
				requireSame(t, member.Roster, n.Roster)
			}
		})
	}
}

func TestAWithheldChainHoldsUpNoOther(t *testing.T) {
	founder, admin, member := withThief(t)
	invite := admin.invite(Invite{})
	gone := admin.admit("gone")
	founder.follow(admin)
	founder.admitWith("waits", invite)
	founder.remove(gone.ID)
	member.do(member.Apply(slices.Concat(founder.chain().after(member.head.in(founder.chain().id))...)))
	assert.Equal(t, []string{"host", "node0", "node1"}, memberNames(member.Roster))
	assert.False(t, member.Head().Covers(founder.Head()))

	member.follow(admin) // which has yet to hear of the removal
	assert.Equal(t, []string{"host", "node0", "node1", "waits"}, memberNames(member.Roster))
}

func TestAWithheldChainCannotBringBackAMember(t *testing.T) {
	retain(t, retention{entries: 2})
	founder, admin, member := withThief(t)
	runner := admin.admitWith("runner", admin.invite(Invite{Ephemeral: true}))
	founder.follow(admin)
	founder.remove(runner.ID)
	member.follow(founder)
	for range 3 {
		admin.follow(founder)
		admin.invite(Invite{})
		founder.follow(admin)
		founder.invite(Invite{})
	}
	require.False(t, founder.Removed(runner.ID), "it is forgotten by now")
	member.refuses(slices.Concat(founder.chain().after(member.head.in(founder.chain().id))...), ErrGap)
	member.follow(founder)
	requireSame(t, founder.Roster, member.Roster)
}

func TestAWithheldActOrCopyComesFromAnother(t *testing.T) {
	founder, thief, member := withThief(t)
	thief.admit("kept")
	founder.follow(thief)
	member.follow(thief)
	founder.revoke(thief)
	member.refuses(founder.Since(Head{marks: founder.head.marks}), ErrGap)

	member.do(member.Apply(founder.chain().last().signed))
	require.Equal(t, RoleFull, member.Role(thief.id()))
	assert.False(t, member.HasPins(founder.Pins()))
	member.follow(founder)
	requireSame(t, founder.Roster, member.Roster)
}

func TestAStolenFounderCannotGoBack(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	heir := &node{key: keyOf("heir"), t: t}
	r, _, err := h.Admit(hostKey, heir.id(), "heir", h.invite(Invite{}), now)
	level1 := h.do(r, err)
	founder := &node{level1, hostKey, t}
	founder.do(founder.Raise(hostKey, now))
	founder.do(founder.AddAdmin(hostKey, heir.id(), RoleFull, now))
	early := founder.copy()
	_, err = founder.RemoveAdmin(heir.key, hostKey.ID(), time.Time{}, now)
	require.ErrorContains(t, err, "recovery-key create")
	founder.do(founder.SetRecoveryKey(hostKey, hostKey, recoveryKey.ID(), now))

	raised := &node{level1, hostKey, t}
	raised.do(raised.Raise(hostKey, now))
	raised.admit("mole")
	ownKey := keyOf("the thief's")
	early.do(early.SetRecoveryKey(hostKey, hostKey, ownKey.ID(), now))
	early.do(early.Recover(hostKey, ownKey, time.Time{}, now.AddDate(1, 0, 0)))
	other, err := Create(hostKey, Founding{Name: "host", Range4: netip.MustParsePrefix("10.9.0.0/16")})
	require.NoError(t, err)
	other, err = other.Raise(hostKey, now)
	require.NoError(t, err)
	h.admit("mole")

	heir.Roster = founder.Roster
	eitherWay(t, heir, founder, nil, func(t *testing.T, n *node) {
		n.refuses(whole(raised.Roster), ErrRevoked)
		n.refuses(whole(early.Roster), ErrDuel)
		n.refuses(whole(other), ErrDuel)
		n.refuses(founder.act(n.team.acts.founding, pb.RosterAct_RECOVERY, hostKey.ID()).signed, ErrRevoked)
		before := n.Roster
		require.NoError(t, n.receive(whole(h.Roster)))
		assert.Same(t, before, n.Roster)
		for _, fork := range []*Roster{raised.Roster, early.Roster, other, h.Roster} {
			assert.False(t, fork.HasPins(n.Pins()))
		}
	})
}

func TestAReplacedRecoveryKeyCountsForNothing(t *testing.T) {
	founder, thief, member := withThief(t)
	founder.do(founder.SetRecoveryKey(hostKey, recoveryKey, keyOf("next").ID(), now))
	thief.recover()
	founder.refuses(whole(thief.Roster), ErrRevoked)
	member.follow(thief)
	member.follow(founder)
	requireSame(t, founder.Roster, member.Roster)
}
