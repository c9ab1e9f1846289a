package roster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// An heir joins by an invite that replaces a member, its forerunner. The merge gives it
// all that the forerunner had and removes that one, so the admitting admin has no say in
// either. A full admin then settles the heir: it signs both outcomes as records of their own.

// MaxForerunners is for how many replacements in a row [Roster.Successor] knows a key.
// It knows those that the policy names for good.
const MaxForerunners = 64

// Successor returns the member that has taken the place of id, or else id.
func (r *Roster) Successor(id identity.ID) identity.ID {
	if r.team == nil {
		return id
	}
	return cmp.Or(r.team.heirs[id], id)
}

// Forerunner returns the key whose place m took, if it took any.
func (m *Member) Forerunner() (identity.ID, bool) {
	if len(m.forerunners) == 0 {
		return identity.ID{}, false
	}
	return m.forerunners[0], true
}

func (m *Member) unsettled() bool { return len(m.forerunners) > 0 && m.forerunnersSet == Stamp{} }

// checkReplaceable says why a joiner cannot take the place of id, if it cannot. One that
// has left may still be replaced, as when a machine changes its own key.
func (r *Roster) checkReplaceable(id identity.ID) error {
	old, removal := r.team.ownClaim(id)
	name := r.nameOf(id)
	switch {
	case r.Successor(id) != id:
		return fmt.Errorf("%s has been replaced already%s", name, askAgain)
	case old == nil, !r.Has(id) && (removal == nil || removal.Reason != ReasonLeft):
		return fmt.Errorf("%s was removed, so it cannot be replaced%s", name, askAgain)
	case r.Role(id) != RoleNone:
		return fmt.Errorf("%s is an admin, and an invite cannot pass that on; on another full admin, run `tunneld admins remove %[1]s` "+
			"first and `tunneld admins add %[1]s` afterwards, or move it with `tunneld backup` and `restore`", name)
	case old.Guest != nil:
		return fmt.Errorf("%s is a guest, and cannot use an invite; remove it, and run `tunneld guest add` again", name)
	case old.Ephemeral:
		return fmt.Errorf("%s is ephemeral, and goes by itself; give its successor the same tags with --tag", name)
	case old.signedIn:
		return fmt.Errorf("%s has its rights from a sign-in, which an invite cannot pass on; sign in on the new machine", name)
	case !r.Has(id) && (r.names.has(old.Member) || r.addrs.has(old.Member)):
		return fmt.Errorf("%s has left, and another member has its name or address%s", name, askAgain)
	}
	return nil
}

// replacingTerms completes an invite that replaces a member, which it settles if need be.
func (r *Roster) replacingTerms(key identity.Key, inv Invite, now time.Time) (*Roster, Invite, error) {
	old, ok := r.Member(inv.Replaces)
	switch {
	case !ok:
		return nil, inv, ErrNoMember
	case r.team == nil:
		return nil, inv, ErrLevel
	case inv.Uses != 1:
		return nil, inv, fmt.Errorf("only one machine can replace %s; leave out --uses", old.Name)
	case inv.Name != "" || len(inv.Tags) > 0 || inv.Ephemeral || inv.setsAccess():
		return nil, inv, fmt.Errorf("the joiner gets the name, tags, owner and access of %s, so --replace takes no other terms; "+
			"change those with `tunneld members`", old.Name)
	}
	if err := r.checkReplaceable(old.ID); err != nil {
		return nil, inv, err
	}
	inv.Name, inv.User = old.Name, old.Person.User
	r, err := r.settleHeir(key, old.ID, now)
	return r, inv, err
}

// addHeir is add, for a joiner whose invite replaces a member.
func (r *Roster) addHeir(key identity.Key, m Member, inv Invite, now time.Time) (*Roster, Member, error) {
	if err := r.checkReplaceable(inv.Replaces); err != nil {
		return nil, Member{}, err
	}
	old, _ := r.team.ownClaim(inv.Replaces)
	m.Name, m.offset, m.Joined = old.Name, old.offset, now
	event := m.event(EventAdmitted, fmt.Sprintf("with invite %s, in place of %s", inv.ID(), old.ID.Short()))
	r, err := r.commit(key, now, event, inv.encode(), m.encode())
	if err == nil {
		r, err = r.settleHeir(key, m.ID, now)
	}
	if err != nil {
		return nil, Member{}, err
	}
	m, _ = r.Member(m.ID)
	return r, m, nil
}

// settleHeir returns r unless id is an heir that is due to be settled, and key a full admin's.
// Its stamps are the least that count, so a change to the forerunner that this admin has
// not heard of still reaches the heir.
func (r *Roster) settleHeir(key identity.Key, id identity.ID, now time.Time) (*Roster, error) {
	m, _ := r.Member(id)
	if !m.unsettled() || r.Role(key.ID()) != RoleFull {
		return r, nil
	}
	for _, stamp := range m.stamps() {
		*stamp = least
	}
	m.softwareSet, m.personSet, m.forerunners = Stamp{}, Stamp{}, r.memorable(m.forerunners)
	old, _ := r.Removal(m.forerunners[0])
	changes := slices.Concat(r.revokeReplacements(old.ID, now), r.removeGuests(old.ID, now), []*pb.RosterChange{m.encode()})
	if _, signed := r.team.ownClaim(old.ID); signed != nil {
		return r.commit(key, now, Event{}, changes...)
	}
	event := Event{Kind: EventRemoved, Member: old.ID, Name: old.Name, Detail: "replaced by " + m.ID.Short()}
	return r.commit(key, now, event, append(changes, old.encode())...)
}

func (r *Roster) settleHeirs(key identity.Key, now time.Time) (_ *Roster, err error) {
	for _, id := range slices.Compact(slices.SortedFunc(maps.Values(r.team.heirs), identity.ID.Compare)) {
		if r, err = r.settleHeir(key, id, now); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// memorable returns the latest of some forerunners, and those that a record still names.
func (r *Roster) memorable(forerunners []identity.ID) (kept []identity.ID) {
	for i, id := range forerunners {
		if i < MaxForerunners || slices.ContainsFunc(r.team.chains, func(c *chain) bool { return c.mentions(id) }) {
			kept = append(kept, id)
		}
	}
	return kept
}

func (s *set) mentions(id identity.ID) bool {
	return slices.Contains(slices.Collect(maps.Values(s.policy.Names)), id)
}

// revokeReplacements returns the changes that revoke the open invites which replace id.
func (r *Roster) revokeReplacements(id identity.ID, now time.Time) (changes []*pb.RosterChange) {
	if r.team == nil || !r.team.awaited[id] {
		return nil
	}
	for _, inv := range r.OpenInvites(now) {
		if inv.Revoked = inv.Replaces == id; inv.Revoked {
			changes = append(changes, inv.encode())
		}
	}
	return changes
}

// removeGuests returns the removals of those that the merge has dropped with their gateway.
func (r *Roster) removeGuests(gateway identity.ID, now time.Time) (changes []*pb.RosterChange) {
	for _, c := range r.team.chains {
		c.admissions.each(func(m *Member) {
			if m.Guest != nil && m.Guest.Gateway == gateway && !r.Removed(m.ID) {
				changes = append(changes, m.removal(ReasonRemoved, now).encode())
			}
		})
	}
	return changes
}

// claim is ownClaim, with what an heir has from its forerunner. One generation is enough,
// since a member is settled before an invite names it.
func (t *team) claim(id identity.ID) (*claim, *Removal) {
	c, removal := t.ownClaim(id)
	if c == nil || c.replaces == (identity.ID{}) {
		return c, removal
	}
	old, _ := t.ownClaim(c.replaces)
	if old == nil || old.ID == id || old.Guest != nil {
		if len(c.forerunners) == 0 {
			return nil, removal
		}
		return c, removal
	}
	heir := old.Member
	heir.ID, heir.Joined, heir.joining, heir.Ephemeral = c.ID, c.Joined, c.joining, c.Ephemeral
	heir.Software, heir.softwareSet = c.Software, c.softwareSet
	heir.Person, heir.personSet, heir.signedIn, heir.isBarred = c.Person, c.personSet, c.signedIn, c.isBarred
	heir.forerunners, heir.forerunnersSet = append([]identity.ID{old.ID}, old.forerunners...), Stamp{}
	heir.takeLatest(&c.Member)
	c.Member = heir
	return c, removal
}

// succeed removes the members that others have replaced, and leaves each of them one heir.
// A settled heir whose forerunner is back, because its removal is void, gives way.
func (r *Roster) succeed(members []*claim) {
	t := r.team
	present := make(map[identity.ID]*claim, len(members))
	var heirs []*claim
	for _, c := range members {
		if present[c.ID] = c; len(c.forerunners) > 0 {
			heirs = append(heirs, c)
		}
	}
	rank := func(c *claim) int {
		if c.unsettled() {
			return 1
		}
		return 0
	}
	slices.SortFunc(heirs, func(a, b *claim) int { return cmp.Or(rank(a)-rank(b), a.compare(b)) })
	for _, c := range heirs {
		old := present[c.forerunners[0]]
		back := old != nil && !r.Removed(old.ID) && !c.unsettled()
		rivalled := slices.ContainsFunc(c.forerunners, func(id identity.ID) bool {
			rival, taken := t.heirs[id]
			return taken && rival != c.forerunners[0]
		})
		switch {
		case r.Removed(c.ID):
			continue
		case back || rivalled:
			r.remove(c.removal(ReasonSurplus, c.Joined))
			t.clashes = append(t.clashes, clash{c.ID, "joined in place of " + c.Name + ", which another machine has", true})
			continue
		case old != nil && !r.Removed(old.ID):
			r.remove(old.removal(ReasonReplaced, c.Joined))
		}
		for _, id := range c.forerunners {
			t.heirs[id] = c.ID
		}
	}
}

// inherited returns p with each name of a replaced member bound to its heir.
func (t *team) inherited(p Policy) Policy {
	if len(t.heirs) == 0 {
		return p
	}
	p.Names = maps.Clone(p.Names)
	for name, id := range p.Names {
		p.Names[name] = cmp.Or(t.heirs[id], id)
	}
	return p
}

// bequeaths reports whether id is the forerunner of a member, which then needs its admission.
func (r *Roster) bequeaths(id identity.ID) (heir Member, ok bool) {
	heir, _ = r.Member(r.Successor(id))
	forerunner, ok := heir.Forerunner()
	return heir, ok && forerunner == id
}

var errNoForerunner = errors.New("it settles an heir that has no forerunner")

func (d *decoder) forerunners(in *pb.RosterMember) (ids []identity.ID) {
	if in.ForerunnersSet != nil && len(in.Forerunners) == 0 {
		d.check(errNoForerunner)
	}
	for _, id := range in.Forerunners {
		ids = append(ids, d.id(id))
	}
	return slices.Clip(ids)
}
