package roster

import (
	"cmp"
	"slices"
	"time"

	"tunneld/identity"
)

// Restore begins a new epoch, for a host that starts from a backup of r and
// cannot know what it signed since. It revokes every invite.
func (r *Roster) Restore(key identity.Key, now time.Time) (*Roster, error) {
	if r.team != nil {
		return r.restoreChain(key, 0, now)
	}
	if key.ID() != r.host {
		return nil, ErrNotHost
	}
	s := r.clone()
	for inv := range r.Invites() {
		inv.Revoked = true
		s.invites.put(&inv)
	}
	// The next addresses may have gone to members that the backup lacks.
	s.lastAddress += s.ranges.size() / 16
	return s.snapshot(key, r.head, newEpoch(r.head, now), now, Event{Kind: EventRestored, Detail: "all invites revoked"})
}

// lastRestore returns the event of the latest restore, which snapshots keep
// however old it is. It is zero if there has been none.
func (s *state) lastRestore() (last Event) {
	for e := range s.events.all() {
		if e.Kind == EventRestored {
			last = e
		}
	}
	return last
}

// Merge is Apply for an admin. Where Apply would find that the update has
// diverged, Merge signs a state that covers both. Removals win, members of
// either side are kept, each setting has its latest value, and an invite works
// only if it works in r and was not revoked or spent on the other side.
func (r *Roster) Merge(key identity.Key, u Update, now time.Time) (*Roster, error) {
	if r.Role(key.ID()) == RoleNone {
		return nil, ErrNotHost
	}
	if p, err := u.parcel(); err != nil {
		return nil, err
	} else if !p.empty() {
		return r.mergeChains(key, p, now)
	}
	other, err := Open(r.Session(), u)
	switch _, recoverable := r.RecoveryKey(); {
	case err == nil && r.team != nil && !recoverable:
		return r.carryOver(key, other, now)
	case err != nil, r.team != nil:
		return r.Apply(u) // not a whole roster
	case r.includes(other):
		return r, nil
	case other.includes(r):
		return other, nil
	}

	s := r.clone()
	s.mergeSettings(&other.state)
	s.mergeInvites(&other.state)
	notes, err := s.mergeMembers(&other.state, now)
	if err != nil {
		return nil, err
	}
	for e := range other.events.all() {
		s.events.put(&e)
	}

	// The host keeps its epoch unless the other side wrote in or above it.
	covers, at := r.head.union(other.head), r.nextStamp()
	if other.last.Epoch >= at.Epoch {
		at = newEpoch(covers, now)
	}
	return s.snapshot(key, covers, at, now, Event{Kind: EventMerged, Detail: "clashes: " + summary(notes)})
}

// latest replaces our value by theirs if theirs was set later.
func latest[T any](ours *T, ourStamp *Stamp, theirs T, theirStamp Stamp) {
	if theirStamp.compare(*ourStamp) > 0 {
		*ours, *ourStamp = theirs, theirStamp
	}
}

func (r *reach) takeLatest(other reach) {
	latest(&r.servers, &r.serversSet, other.servers, other.serversSet)
	latest(&r.hostAddrs, &r.hostAddrsSet, other.hostAddrs, other.hostAddrsSet)
}

func (m *Member) takeLatest(other *Member) {
	latest(&m.Name, &m.nameSet, other.Name, other.nameSet)
	latest(&m.Tags, &m.tagsSet, other.Tags, other.tagsSet)
	latest(&m.Offered, &m.offeredSet, other.Offered, other.offeredSet)
	latest(&m.Approved, &m.approvedSet, other.Approved, other.approvedSet)
	latest(&m.Software, &m.softwareSet, other.Software, other.softwareSet)
	latest(&m.offset, &m.addressSet, other.offset, other.addressSet)
	latest(&m.Person, &m.personSet, other.Person, other.personSet)
	latest(&m.Standing, &m.standingSet, other.Standing, other.standingSet)
	latest(&m.forerunners, &m.forerunnersSet, other.forerunners, other.forerunnersSet)
	latest(&m.Relay, &m.relaySet, other.Relay, other.relaySet)
}

func (m *Member) stamps() []*Stamp {
	return []*Stamp{&m.nameSet, &m.tagsSet, &m.offeredSet, &m.approvedSet, &m.softwareSet, &m.addressSet, &m.personSet, &m.standingSet, &m.forerunnersSet, &m.relaySet}
}

func (s *state) mergeSettings(other *state) {
	latest(&s.policy, &s.policy.Set, other.policy, other.policy.Set)
	s.reach.takeLatest(other.reach)
	s.lastAddress = max(s.lastAddress, other.lastAddress)
}

func (s *state) mergeInvites(other *state) {
	for theirs := range other.invites.all() {
		inv, known := s.invites.find(theirs)
		if !known {
			inv = theirs
		}
		inv.Used = max(inv.Used, theirs.Used)
		inv.Revoked = inv.Revoked || theirs.Revoked || !known
		if known || s.invites.len() < MaxInvites {
			s.invites.put(&inv)
		}
	}
}

// mergeMembers returns a note on each clash that it settled.
func (s *state) mergeMembers(other *state, now time.Time) (notes []string, err error) {
	for removal := range other.removals.all() {
		if !s.removals.has(removal) {
			s.remove(removal)
		}
	}
	members := s.takeMembers(other)

	// Whoever has no clash is placed first, so that no settling takes from them.
	var clashing []Member
	for _, m := range members {
		if s.names.has(m) || s.addrs.has(m) || s.members.len() >= MaxMembers {
			clashing = append(clashing, m)
		} else if err := s.putMember(m); err != nil {
			return nil, err
		}
	}
	for _, m := range clashing {
		notes = append(notes, s.settle(m, now))
	}
	for _, m := range members {
		if m.Guest != nil && s.removals.has(Removal{ID: m.Guest.Gateway}) {
			s.remove(m.removal(ReasonRemoved, now))
		}
	}
	return notes, nil
}

// takeMembers empties s of members, and returns those of both sides that are
// not removed, the longest-standing first.
func (s *state) takeMembers(other *state) []Member {
	var members []Member
	for m := range s.members.all() {
		if theirs, ok := other.members.find(m); ok {
			m.takeLatest(&theirs)
		}
		members = append(members, m)
	}
	for m := range other.members.all() {
		if !s.members.has(m) && !s.removals.has(Removal{ID: m.ID}) {
			members = append(members, m)
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int {
		return cmp.Or(a.Joined.Compare(b.Joined), cmp.Compare(a.offset, b.offset))
	})
	empty := newState()
	s.members, s.names, s.addrs = empty.members, empty.names, empty.addrs
	s.routers, s.guests, s.relays = empty.routers, empty.guests, empty.relays
	return members
}

// settle finds room for a member whose name or address is taken. If the session
// is full it removes the member, rather than hold up the merge's removals.
func (s *state) settle(m Member, now time.Time) (note string) {
	old := m.Name
	if s.names.has(m) {
		m.Name = nameFor(m.ID, old, s.nameKnown)
	}
	if s.addrs.has(m) {
		if offset, err := s.freeAddress(); err == nil {
			m.offset, s.lastAddress = offset, offset
		}
	}
	if s.addrs.has(m) || s.putMember(m) != nil {
		s.remove(m.removal(ReasonRemoved, now))
		return old + " was removed for lack of room"
	}
	addr, _ := s.ranges.at(m.offset)
	return old + " is now " + m.Name + " at " + addr.String()
}
