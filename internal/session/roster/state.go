package roster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// state is what a roster's entries add up to.
type state struct {
	ranges      ranges
	lastAddress uint32 // the offset handed out last
	reach       reach
	policy      Policy
	silence     Silence
	sso         SSO
	zone        zone

	members, names, addrs  table[Member]
	routers, guests        table[Member] // those with routes; by gateway
	relays                 table[Member]
	owned, dated, barred   table[Member] // by user; by when their access ends; of people who are kept out
	removals, removedNames table[Removal]
	invites                table[Invite]
	events                 table[Event]
}

func newState() state {
	return state{
		members:      newTable(func(a, b *Member) int { return a.ID.Compare(b.ID) }),
		names:        newTable(func(a, b *Member) int { return cmp.Compare(a.Name, b.Name) }),
		addrs:        newTable(byOffset),
		relays:       newTable(byOffset),
		routers:      newTable(byOffset),
		guests:       newTable(func(a, b *Member) int { return cmp.Or(a.Guest.Gateway.Compare(b.Guest.Gateway), byOffset(a, b)) }),
		owned:        newTable(func(a, b *Member) int { return cmp.Or(cmp.Compare(a.Person.User, b.Person.User), byOffset(a, b)) }),
		dated:        newTable(func(a, b *Member) int { return cmp.Or(a.Ends().Compare(b.Ends()), byOffset(a, b)) }),
		barred:       newTable(byOffset),
		removals:     newTable(func(a, b *Removal) int { return a.ID.Compare(b.ID) }),
		removedNames: newTable(func(a, b *Removal) int { return cmp.Compare(a.Name, b.Name) }),
		invites:      newTable(func(a, b *Invite) int { return a.Key.Compare(b.Key) }),
		events:       newTable(func(a, b *Event) int { return cmp.Or(a.compare(b.Stamp), a.Time.Compare(b.Time)) }),
	}
}

func byOffset(a, b *Member) int { return cmp.Compare(a.offset, b.offset) }

// clone returns a state that may be changed.
func (s *state) clone() state {
	c := *s
	c.members, c.names, c.addrs = s.members.clone(), s.names.clone(), s.addrs.clone()
	c.routers, c.guests, c.relays = s.routers.clone(), s.guests.clone(), s.relays.clone()
	c.owned, c.dated, c.barred = s.owned.clone(), s.dated.clone(), s.barred.clone()
	c.removals, c.removedNames = s.removals.clone(), s.removedNames.clone()
	c.invites, c.events = s.invites.clone(), s.events.clone()
	return c
}

// change applies an entry's changes, and lists the members that they touch. After
// an error s is of no use.
func (s *state) change(changes []*pb.RosterChange) (touched []identity.ID, _ error) {
	var (
		d       decoder
		leaving bool
	)
	for _, change := range changes {
		switch c := change.Kind.(type) {
		case *pb.RosterChange_Ranges:
			s.ranges = d.ranges(c.Ranges)
		case *pb.RosterChange_LastAddress:
			s.lastAddress = c.LastAddress
		case *pb.RosterChange_Member:
			m := d.member(c.Member)
			d.check(s.putMember(m))
			touched = append(touched, m.ID)
		case *pb.RosterChange_Removal:
			removal := d.removal(c.Removal)
			s.remove(removal)
			touched = append(touched, removal.ID)
		case *pb.RosterChange_Invite:
			s.invites.put(d.invite(c.Invite))
		case *pb.RosterChange_ForgetInvite:
			s.invites.delete(&Invite{Key: d.id(c.ForgetInvite)})
		case *pb.RosterChange_Reach:
			s.reach = d.reach(c.Reach)
		case *pb.RosterChange_Policy:
			if !leaving {
				s.policy = d.policy(c.Policy)
			}
		case *pb.RosterChange_NextLevel:
			leaving = Level(c.NextLevel) <= MaxLevel
		case *pb.RosterChange_Event:
			s.events.put(d.event(c.Event))
		}
		if d.err != nil {
			return nil, d.err
		}
	}
	return touched, nil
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
	if m.Routing() {
		s.routers.put(&m)
	}
	if m.Guest != nil {
		s.guests.put(&m)
	} else if m.Relay != nil {
		s.relays.put(&m)
	}
	if m.Person.User != "" {
		s.owned.put(&m)
	}
	if !m.Ends().IsZero() && !m.ended() {
		s.dated.put(&m)
	}
	if m.isBarred {
		s.barred.put(&m)
	}
	return nil
}

func (s *state) dropMember(id identity.ID) {
	if m, ok := s.members.find(Member{ID: id}); ok {
		s.members.delete(&m)
		s.names.delete(&m)
		s.addrs.delete(&m)
		s.routers.delete(&m)
		s.relays.delete(&m)
		s.owned.delete(&m)
		s.dated.delete(&m)
		s.barred.delete(&m)
		if m.Guest != nil {
			s.guests.delete(&m)
		}
	}
}

func (s *state) remove(removal Removal) {
	s.dropMember(removal.ID)
	s.removals.put(&removal)
	if !removal.Ephemeral {
		s.removedNames.put(&removal)
	}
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
	restored := s.lastRestore()
	for i, e := range events {
		if i >= len(events)-MaxHistory || e.Stamp == restored.Stamp {
			out = append(out, e.encode())
		}
	}
	return out
}
