package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// adminFaults are drawn evenly, so some stand twice. Each says what it did, or nothing
// if it could not strike.
var adminFaults = []struct {
	name   string
	strike func(*team) string
}{
	{"partitions", (*team).partition},
	{"isolations", (*team).isolate},
	{"spells of loss", (*team).lose},
	{"healings", (*team).mendNetwork},
	{"node crashes", (*team).crashNode},
	{"node starts", (*team).startNode},
	{"server crashes", (*team).crashServer},
	{"honest changes", (*team).changeHonestly},
	{"honest changes", (*team).changeHonestly},
	{"honest changes", (*team).changeHonestly},
	{"honest changes", (*team).changeHonestly},
	{"thefts", (*team).steal},
	{"thefts", (*team).steal},
	{"changes by a thief", (*team).changeAsThief},
	{"changes by a thief", (*team).changeAsThief},
	{"changes by a thief", (*team).changeAsThief},
	{"revocations", (*team).revoke},
	{"strikes back", (*team).strikeBack},
}

func (s *team) crashNode() string {
	m := pick(s.world, s.those((*machine).up)...)
	if m == nil {
		return ""
	}
	halt(m.site, true, m.stop)
	if s.oneIn(2) {
		s.revive(m)
	}
	return m.name
}

func (s *team) startNode() string {
	m := pick(s.world, slices.DeleteFunc(s.honest(), (*machine).up)...)
	if m == nil {
		return ""
	}
	s.revive(m)
	return m.name
}

func (s *team) crashServer() string {
	server := pick(s.world, s.servers...)
	halt(server.site, true, server.stop)
	if s.oneIn(2) {
		server.start()
	}
	return server.site.String()
}

func (s *team) changeHonestly() (what string) {
	m := pick(s.world, s.those(func(m *machine) bool { return m.up() && m != s.plain })...)
	if m == nil {
		return ""
	}
	require.NoError(s, m.node.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
		r, what = s.change(r, s.keyOf(m), time.Now())
		return r, nil
	}))
	if what == "" {
		return ""
	}
	return m.name + " " + what
}

func (s *team) keyOf(m *machine) identity.Key {
	key, _, _, err := m.disk.Membership()
	require.NoError(s, err)
	return key
}

// change signs something that key may, at a date, and enters it in the book.
func (s *team) change(r *roster.Roster, key identity.Key, date time.Time) (_ *roster.Roster, what string) {
	must := func(next *roster.Roster, err error) {
		require.NoError(s, err)
		r = next
	}
	var others []identity.ID
	for m := range r.Members() {
		if r.Role(m.ID) == roster.RoleNone && (m.ID == s.plain.id() || !s.book.isFounding(m.ID)) {
			others = append(others, m.ID)
		}
	}
	d := deed{kind: pick(s.world, admission, admission, admission, appointment, removal, removal, tagging, tagging, renaming, renaming, newPolicy), subject: pick(s.world, others...), signed: time.Now()}
	role := r.Role(key.ID())
	if role == roster.RoleAdmit || len(others) == 0 {
		d.kind = admission
	}
	if role == roster.RoleNone {
		return r, ""
	}
	switch d.text = fmt.Sprint("v", len(s.book.deeds)); d.kind {
	case admission, appointment:
		d.subject = identity.NewKey().ID()
		joiner := roster.Joiner{ID: d.subject, Name: pick(s.world, "laptop", "phone", "desk"), Invite: identity.NewKey().ID()}
		if role == roster.RoleFull {
			must(r.AddInvite(key, roster.Invite{Key: joiner.Invite, Uses: 1}, date))
		} else if !s.vouch(r, key.ID(), &joiner) {
			return r, ""
		}
		next, _, err := r.AdmitJoiner(key, joiner, date)
		must(next, err)
		if d.kind == appointment {
			must(r.AddAdmin(key, d.subject, roster.RoleFull, date))
		}
	case removal:
		must(r.Remove(key, d.subject, roster.ReasonRemoved, time.Now()))
	case tagging:
		must(r.SetTags(key, d.subject, []string{d.text}, date))
	case renaming:
		must(r.Rename(key, d.subject, d.text, date))
	case newPolicy:
		d.text = rules{{"*", "*", 1, uint16(1 + len(s.book.deeds))}}.source()
		must(r.SetPolicy(key, d.text, nil, date))
	}
	s.book.enter(d, key.ID(), r.Position(key.ID()))
	return r, d.String()
}

// vouch gives a joiner one of the keeper's invites, if r has one that works.
func (s *team) vouch(r *roster.Roster, admin identity.ID, j *roster.Joiner) bool {
	if len(s.invites) == 0 {
		return false
	}
	inv := s.invites[0]
	if terms, ok := r.Invite(inv.Key()); !ok || terms.Revoked {
		return false
	}
	s.invites = s.invites[1:]
	j.Invite, j.Position = inv.Key(), r.Position(admin)
	j.Voucher = inv.Vouch(j.ID, admin, j.Position)
	return true
}

// A thief has an admin's disk. It runs no node, since that would obey its revocation.
type thief struct {
	key                 identity.Key
	roster              *roster.Roster
	since               time.Time
	revoked, struckBack bool
}

func (s *team) steal() string {
	if s.thief != nil {
		return ""
	}
	halt(s.victim.site, true, s.victim.stop)
	time.Sleep(time.Second) // dates are in whole seconds
	s.thief = &thief{key: s.keyOf(s.victim), roster: s.victim.stored(), since: time.Now().Truncate(time.Second)}
	return s.victim.name
}

// spread hands the thief's roster to a node, as a link would.
func (s *team) spread() string {
	m := pick(s.world, s.those((*machine).up)...)
	if m == nil {
		return ", and tells nobody"
	}
	return fmt.Sprintf(", and tells %s (%v)", m.name, m.node.Roster.Apply(s.thief.roster.Since(m.node.Roster.Current().Head())))
}

func (s *team) changeAsThief() (what string) {
	t := s.thief
	if t == nil {
		return ""
	}
	if news, err := t.roster.Apply(pick(s.world, s.honest()...).stored().Since(t.roster.Head())); err == nil && news.Role(t.key.ID()) == roster.RoleFull {
		t.roster = news
	}
	t.roster, what = s.change(t.roster, t.key, time.Now().Add(pick(s.world, 0, 0, -time.Hour, time.Hour)))
	return what + s.spread()
}

// revoke has the keeper remove the stolen admin, with whatever it happens to have seen.
func (s *team) revoke() string {
	t := s.thief
	if t == nil || t.revoked {
		return ""
	}
	s.revive(s.keeper)
	undoSince, seen := pick(s.world, time.Time{}, t.since), uint64(0)
	require.NoError(s, s.keeper.node.Authority.Change("admins remove", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		seen = r.Position(t.key.ID())
		return r.RemoveAdmin(key, t.key.ID(), undoSince, time.Now())
	}))
	t.revoked = true
	s.book.cutOff(t.key.ID(), seen, undoSince, s.keeper.id())
	return fmt.Sprintf("by %s, up to entry %d, undoing: %t", s.keeper.name, seen, !undoSince.IsZero())
}

func (s *team) strikeBack() string {
	t := s.thief
	if t == nil || !t.revoked || t.struckBack {
		return ""
	}
	var err error
	t.roster, err = t.roster.RemoveAdmin(t.key, s.keeper.id(), time.Time{}, t.since)
	require.NoError(s, err)
	t.struckBack = true
	return "it revokes " + s.keeper.name + s.spread()
}

func (s *team) recoverSession() {
	s.revive(s.keeper)
	s.count("recoveries")
	require.NoError(s, s.keeper.node.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
		for _, m := range s.machines {
			if m != s.keeper {
				s.note("STEP", "a recovery on %s keeps %s up to entry %d", s.keeper.name, m.name, r.Position(m.id()))
				s.book.cutOff(m.id(), r.Position(m.id()), time.Time{}, s.keeper.id())
			}
		}
		s.book.recovered(s.keeper.id())
		return r.Recover(s.keyOf(s.keeper), s.recovery, time.Time{}, time.Now())
	}))
}
