package roster

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

var office = Routes{Prefixes: []netip.Prefix{netip.MustParsePrefix("192.168.7.0/24")}}

// crewWithServer returns a founder, a full and an admit-only admin, and a member that has some of everything.
func crewWithServer(t *testing.T) (a, b, door *node, db Member) {
	crew := newCrew(t, "10.200.0.0/16", RoleFull, RoleAdmit)
	a = crew[0]
	id := a.admitWith("db", a.invite(Invite{Tags: []string{"sql"}, User: "ops@example.com", Lasts: time.Hour})).ID
	a.do(a.OfferRoutes(a.key, id, office, now))
	a.do(a.ApproveRoutes(a.key, id, office, now))
	a.do(a.SetPolicy(a.key, "names db", []string{"db"}, now))
	db, _ = a.Member(id)
	meet(crew...)
	return a, crew[1], crew[2], db
}

// meet lets all hear of each other, and sign what is due.
func meet(crew ...*node) {
	for range 2 {
		for _, n := range crew {
			for _, other := range crew {
				n.follow(other)
			}
			n.do(n.Upkeep(n.key, now))
		}
	}
	for _, n := range crew {
		n.follow(crew[len(crew)-1])
		n.reopen()
	}
}

func assertHeir(t *testing.T, n *node, old Member, id identity.ID) {
	t.Helper()
	heir, ok := n.Member(id)
	require.True(t, ok, "the heir is no member")
	traits := func(m Member) []any {
		return []any{m.Name, m.IPv4, m.IPv6, m.Tags, m.Person, m.Standing, Approvals{}.Routes(m)}
	}
	assert.Equal(t, traits(old), traits(heir))
	assert.True(t, n.Removed(old.ID))
	assert.Equal(t, id, n.Successor(old.ID))
	assert.Equal(t, id, n.Policy().Names["db"])
}

func TestAnHeirHasAllThatItsForerunnerHadByThen(t *testing.T) {
	for _, role := range []Role{RoleFull, RoleAdmit} {
		a, admin, door, db := crewWithServer(t)
		if role == RoleAdmit {
			admin = door
		}
		r, guest, err := a.AddGuest(a.key, "phone", Guest{Key: newID(), Gateway: db.ID}, now)
		a.do(r, err)
		invite := a.invite(Invite{Replaces: db.ID})
		a.do(a.Rename(a.key, db.ID, "main", now))
		a.do(a.SetTags(a.key, db.ID, []string{"old"}, now))
		a.do(a.SetAddress(a.key, db.ID, netip.MustParseAddr("10.200.9.9"), now))
		db, _ = a.Member(db.ID)
		admin.follow(a)

		heir := admin.admitWith("ubuntu", invite)
		admin.reopen()
		assertHeir(t, admin, db, heir.ID)
		assert.False(t, admin.Has(guest.ID))
		meet(a, admin)
		assertHeir(t, a, db, heir.ID)
		assert.True(t, a.Removed(guest.ID))
		_, _, err = a.AdmitJoiner(a.key, a.joiner(db.ID, "db", a.invite(Invite{})), now)
		assert.ErrorIs(t, err, ErrRemoved)
	}
}

func TestThePolicyFollowsAMachineThatIsRebuiltAgainAndAgain(t *testing.T) {
	retain(t, retention{entries: 4})
	a, _, door, db := crewWithServer(t)
	id := db.ID
	for range MaxForerunners + 3 {
		invite := a.invite(Invite{Replaces: id})
		door.follow(a)
		id = door.admitWith("", invite).ID
		a.follow(door)
	}
	meet(a, door)
	heir, _ := a.Member(id)
	assert.Equal(t, []any{"db", db.IPv4, db.Tags, db.Standing, office}, []any{heir.Name, heir.IPv4, heir.Tags, heir.Standing, Approvals{}.Routes(heir)})
	assert.Equal(t, id, a.Policy().Names["db"])
	assert.Len(t, heir.forerunners, MaxForerunners+1)
	assert.False(t, a.team.admitted(db.ID), "checkpoints keep the first key's admission")
}

func TestTwoAdminsLeaveOneHeir(t *testing.T) {
	for _, oneInvite := range []bool{true, false} {
		a, b, door, db := crewWithServer(t)
		first := a.invite(Invite{Replaces: db.ID})
		second := first
		if !oneInvite {
			second = a.invite(Invite{Replaces: db.ID})
		}
		meet(a, b, door)
		loser, winner := door.admitWith("", first), b.admitWith("", second)
		meet(door, a, b)
		assertHeir(t, door, db, winner.ID)
		assert.True(t, door.Removed(loser.ID))
	}
}

func TestAnUnseenChangeToTheForerunnerReachesTheHeir(t *testing.T) {
	a, b, _, db := crewWithServer(t)
	heir := a.admitWith("", a.invite(Invite{Replaces: db.ID}))
	b.do(b.SetTags(b.key, db.ID, nil, now))
	b.do(b.SetPolicy(b.key, "names db too", []string{"db"}, now.Add(time.Second)))
	meet(a, b)
	db.Tags = nil
	assertHeir(t, a, db, heir.ID)
}

func TestARemovalBeatsAReplacement(t *testing.T) {
	a, b, door, db := crewWithServer(t)
	invite := a.invite(Invite{Replaces: db.ID})
	meet(a, b, door)
	a.remove(db.ID)
	_, _, err := a.AdmitJoiner(a.key, a.joiner(newID(), "", invite), now)
	assert.ErrorIs(t, err, ErrInviteRevoked)
	b.admitWith("", invite)
	meet(a, b, door)
	assert.NotContains(t, memberNames(a.Roster), "db")
}

func TestAMemberThatHasLeftCanStillBeReplaced(t *testing.T) {
	a, _, _, db := crewWithServer(t)
	invite := a.invite(Invite{Replaces: db.ID})
	a.do(a.Remove(a.key, db.ID, ReasonLeft, now))
	assertHeir(t, a, db, a.admitWith("", invite).ID)
}

func TestARemovedHeirDoesNotBringItsForerunnerBack(t *testing.T) {
	a, _, door, db := crewWithServer(t)
	invite := a.invite(Invite{Replaces: db.ID})
	door.follow(a)
	heir := door.admitWith("", invite)
	a.follow(door)
	a.remove(heir.ID)
	a.reopen()
	assert.NotContains(t, memberNames(a.Roster), "db")
}

func TestUndoingAnAdminsRemovalsUndoesItsReplacement(t *testing.T) {
	a, b, _, db := crewWithServer(t)
	heir := b.admitWith("", b.invite(Invite{Replaces: db.ID}))
	a.follow(b)
	a.do(a.RemoveAdmin(a.key, b.id(), now.Add(-time.Hour), now))
	back, _ := a.ByName("db")
	assert.Equal(t, []any{db.ID, db.IPv4, db.ID}, []any{back.ID, back.IPv4, a.Policy().Names["db"]})
	assert.False(t, a.Has(heir.ID))
}

func TestAnAdmitOnlyAdminCannotMakeUpAReplacement(t *testing.T) {
	a, _, door, db := crewWithServer(t)
	replacing, plain := a.invite(Invite{Replaces: db.ID}), a.invite(Invite{})
	door.follow(a)
	_, err := door.AddInvite(door.key, Invite{Key: newID(), Uses: 1, Replaces: db.ID}, now)
	assert.ErrorIs(t, err, ErrAdmitOnly)

	admission := func(invite, voucher identity.Key) Member {
		j := door.joiner(newID(), "db", voucher)
		return Member{ID: j.ID, Name: "db", offset: db.offset, joining: &joining{invite.ID(), 1, j.Voucher, j.Position}}
	}
	claiming := admission(plain, plain)
	claiming.forerunners, claiming.forerunnersSet = []identity.ID{db.ID}, Stamp{1, 1}
	for _, change := range []*pb.RosterChange{admission(replacing, plain).encode(), claiming.encode(), claiming.encodeEdit()} {
		assert.Error(t, a.receive(door.entry(change)))
		assert.True(t, a.Has(db.ID))
	}
}

func TestWhoCannotBeReplaced(t *testing.T) {
	a, b, _, db := crewWithServer(t)
	r, guest, err := a.AddGuest(a.key, "phone", Guest{Key: newID(), Gateway: db.ID}, now)
	a.do(r, err)
	for cause, inv := range map[string]Invite{
		"is an admin":    {Replaces: b.id()},
		"is a guest":     {Replaces: guest.ID},
		"is ephemeral":   {Replaces: a.admitWith("ci", a.invite(Invite{Ephemeral: true})).ID},
		"no such member": {Replaces: newID()},
		"--uses":         {Replaces: db.ID, Uses: 2},
		"no other terms": {Replaces: db.ID, Tags: []string{"x"}},
	} {
		inv.Key, inv.Uses = newID(), max(inv.Uses, 1)
		_, err := a.AddInvite(a.key, inv, now)
		assert.ErrorContains(t, err, cause)
	}

	pi := a.admit("pi")
	invite := a.invite(Invite{Replaces: pi.ID})
	a.do(a.AddAdmin(a.key, pi.ID, RoleAdmit, now))
	_, _, err = a.AdmitJoiner(a.key, a.joiner(newID(), "", invite), now)
	assert.ErrorContains(t, err, "is an admin")
}

func TestSettingAnAddress(t *testing.T) {
	h := newHost(t, "10.200.0.0/24")
	follower, m := h.Roster, h.admit("nas")
	for text, cause := range map[string]string{
		"10.200.0.0": "from 10.200.0.1 to 10.200.0.254", "10.200.0.255": "can have", "10.200.1.5": "can have",
		"fd00::5": "can have", "10.200.0.1": "host has", h.Host().IPv6.String(): "host has",
	} {
		_, err := h.SetAddress(hostKey, m.ID, netip.MustParseAddr(text), now)
		assert.ErrorContains(t, err, cause, text)
	}
	h.do(h.SetAddress(hostKey, m.ID, m.IPv6.Next(), now))
	moved, _ := follow(t, follower, h.Roster).Member(m.ID)
	assert.Equal(t, []netip.Addr{m.IPv4.Next(), m.IPv6.Next()}, []netip.Addr{moved.IPv4, moved.IPv6})
	assert.Equal(t, m.IPv4.Next().Next(), h.admit("pi").IPv4)
}

func TestTwoAdminsGiveOutOneAddress(t *testing.T) {
	a, b, _, db := crewWithServer(t)
	addr := netip.MustParseAddr("10.200.9.9")
	a.do(a.SetAddress(a.key, db.ID, addr, now))
	b.do(b.SetAddress(b.key, b.id(), addr, now))
	meet(a, b)
	requireSame(t, a.Roster, b.Roster)
	_, held := a.ByAddr(addr)
	assert.True(t, held && a.Has(db.ID) && a.Has(b.id()))
}
