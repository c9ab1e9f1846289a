package roster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"tunneld/identity"
	"tunneld/internal/pb"
)

// state is what a roster's entries add up to.
type state struct {
	ranges      ranges
	lastAddress uint32 // the offset handed out last
	reach       reach
	policy      Policy

	members, names, addrs  table[Member]
	removals, removedNames table[Removal]
	invites                table[Invite]
	events                 table[Event]
}

func newState() state {
	return state{
		members:      newTable(func(a, b *Member) int { return a.ID.Compare(b.ID) }),
		names:        newTable(func(a, b *Member) int { return cmp.Compare(a.Name, b.Name) }),
		addrs:        newTable(func(a, b *Member) int { return cmp.Compare(a.offset, b.offset) }),
		removals:     newTable(func(a, b *Removal) int { return a.ID.Compare(b.ID) }),
		removedNames: newTable(func(a, b *Removal) int { return cmp.Compare(a.Name, b.Name) }),
		invites:      newTable(func(a, b *Invite) int { return a.Key.Compare(b.Key) }),
		events:       newTable(func(a, b *Event) int { return cmp.Or(a.compare(b.Stamp), a.Time.Compare(b.Time)) }),
	}
}

// clone returns a state that may be changed.
func (s *state) clone() state {
	c := *s
	c.members, c.names, c.addrs = s.members.clone(), s.names.clone(), s.addrs.clone()
	c.removals, c.removedNames = s.removals.clone(), s.removedNames.clone()
	c.invites, c.events = s.invites.clone(), s.events.clone()
	return c
}

// change applies an entry's changes. After an error s is of no use.
func (s *state) change(changes []*pb.RosterChange) error {
	var d decoder
	for _, change := range changes {
		switch c := change.Kind.(type) {
		case *pb.RosterChange_Ranges:
			s.ranges = d.ranges(c.Ranges)
		case *pb.RosterChange_LastAddress:
			s.lastAddress = c.LastAddress
		case *pb.RosterChange_Member:
			d.check(s.putMember(d.member(c.Member)))
		case *pb.RosterChange_Removal:
			s.remove(d.removal(c.Removal))
		case *pb.RosterChange_Invite:
			s.invites.put(d.invite(c.Invite))
		case *pb.RosterChange_ForgetInvite:
			s.invites.delete(&Invite{Key: d.id(c.ForgetInvite)})
		case *pb.RosterChange_Reach:
			s.reach = d.reach(c.Reach)
		case *pb.RosterChange_Policy:
			s.policy = d.policy(c.Policy)
		case *pb.RosterChange_Event:
			s.events.put(d.event(c.Event))
		}
		if d.err != nil {
			return d.err
		}
	}
	return nil
}

func (s *state) putMember(m Member) error {
	s.dropMember(m.ID)
	switch {
	case s.members.len() >= MaxMembers:
		return ErrFull
	case s.removals.has(Removal{ID: m.ID}):
		return errors.New("it admits a removed member")
	case m.offset == 0 || m.offset > s.ranges.size():
		return fmt.Errorf("the address of %s is out of range", m.Name)
	}
	m.IPv4, m.IPv6 = s.ranges.at(m.offset)
	s.members.put(&m)
	if s.names.put(&m) || s.addrs.put(&m) {
		return fmt.Errorf("the name or address of %s is taken", m.Name)
	}
	return nil
}

func (s *state) dropMember(id identity.ID) {
	if m, ok := s.members.find(Member{ID: id}); ok {
		s.members.delete(&m)
		s.names.delete(&m)
		s.addrs.delete(&m)
	}
}

func (s *state) remove(removal Removal) {
	s.dropMember(removal.ID)
	s.removals.put(&removal)
	s.removedNames.put(&removal)
}

// changes returns the changes that build s from nothing.
func (s *state) changes() []*pb.RosterChange {
	out := []*pb.RosterChange{s.ranges.encode(), encodeLastAddress(s.lastAddress), s.reach.encode(), s.policy.encode()}
	for m := range s.addrs.all() {
		out = append(out, m.encode())
	}
	for removal := range s.removals.all() {
		out = append(out, removal.encode())
	}
	for inv := range s.invites.all() {
		out = append(out, inv.encode())
	}
	events := slices.Collect(s.events.all())
	for _, e := range events[max(0, len(events)-MaxHistory):] {
		out = append(out, e.encode())
	}
	return out
}
