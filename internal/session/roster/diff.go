package roster

import (
	"reflect"
	"slices"

	"tunneld/identity"
)

// A Diff is what changed from one roster to another of the same session.
type Diff struct {
	Before, After *Roster // Before is nil if all of After is new
	Members       []MemberChange
}

// A MemberChange is a member that joined (Was is nil), was removed (Is is nil) or
// may have changed. Neither may be written to.
type MemberChange struct{ Was, Is *Member }

// ID returns the member's.
func (c MemberChange) ID() identity.ID {
	if c.Is != nil {
		return c.Is.ID
	}
	return c.Was.ID
}

// Diff compares r with an earlier roster, or with nil. Its cost grows with the
// entries between the two, or with the members if a snapshot lies between.
func (r *Roster) Diff(before *Roster) Diff {
	d := Diff{Before: before, After: r}
	note := func(was, is *Member) {
		if was != is && (was == nil || is == nil || !was.same(is)) {
			d.Members = append(d.Members, MemberChange{was, is})
		}
	}
	switch touched, known := r.touchedSince(before); {
	case before == nil:
		r.addrs.each(func(m *Member) { note(nil, m) })
	case known:
		slices.SortFunc(touched, identity.ID.Compare)
		for _, id := range slices.Compact(touched) {
			key := &Member{ID: id}
			note(before.members.get(key), r.members.get(key))
		}
	default:
		r.members.each(func(m *Member) { note(before.members.get(m), m) })
		before.members.each(func(m *Member) {
			if r.members.get(m) == nil {
				note(m, nil)
			}
		})
	}
	return d
}

// touchedSince lists the members that may differ, if that is known without a search.
func (r *Roster) touchedSince(before *Roster) (touched []identity.ID, known bool) {
	switch {
	case before == nil || before.Level() != r.Level():
		return nil, false
	case r.team != nil:
		j := r.team.journal
		for ; j != nil && j != before.team.journal; j = j.previous {
			touched = append(touched, j.members...)
		}
		return touched, j != nil
	case !r.Extends(before.head):
		return nil, false
	}
	for l := r.last; l.Seq > before.last.Seq; l = l.previous {
		touched = append(touched, l.members...)
	}
	return touched, true
}

func (m *Member) same(other *Member) bool {
	return m.Name == other.Name && (m.nameSet == Stamp{}) == (other.nameSet == Stamp{}) &&
		m.offset == other.offset && m.Ephemeral == other.Ephemeral && slices.Equal(m.Tags, other.Tags) &&
		m.Offered.Equal(other.Offered) && m.Approved.Equal(other.Approved) && reflect.DeepEqual(m.Guest, other.Guest) &&
		m.Person.Equal(other.Person) && m.Standing == other.Standing && m.isBarred == other.isBarred && m.Relay.equal(other.Relay)
}

// Removed lists those who are no longer members.
func (d Diff) Removed() (ids []identity.ID) {
	for _, c := range d.Members {
		if c.Is == nil {
			ids = append(ids, c.Was.ID)
		}
	}
	return ids
}

// Touches reports whether a changed member was or is one that matches.
func (d Diff) Touches(matches func(*Member) bool) bool {
	return slices.ContainsFunc(d.Members, func(c MemberChange) bool {
		return c.Was != nil && matches(c.Was) || c.Is != nil && matches(c.Is)
	})
}
