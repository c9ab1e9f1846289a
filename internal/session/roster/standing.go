package roster

import (
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// MaxLasts is the longest that an invite or a sign-in can give access for.
const MaxLasts = 100 * 366 * 24 * time.Hour

// A Standing is what the admins have decided of a member's access.
type Standing struct {
	Until   time.Time // to the second; zero for no end
	Lapsed  bool      // an admin has signed that Until is past, for nodes with a wrong clock
	Pending bool      // it waits for an admin's approval
}

// Ends returns when the member's access does, by date or by its sign-in. It is zero for never.
func (m *Member) Ends() time.Time {
	until, expires := m.Standing.Until, m.Person.Expires
	if until.IsZero() || !expires.IsZero() && expires.Before(until) {
		return expires
	}
	return until
}

// Active reports whether the member has access at this time.
func (m *Member) Active(now time.Time) bool {
	return !m.ended() && !m.Standing.Pending && !m.isBarred && (m.Ends().IsZero() || now.Before(m.Ends()))
}

func (m *Member) ended() bool { return m.Standing.Lapsed || m.Person.Ended }

// Active reports whether id is a member with access. A guest needs its gateway to have it too.
func (r *Roster) Active(id identity.ID, now time.Time) bool {
	m := r.members.get(&Member{ID: id})
	return m != nil && m.Active(now) && (m.Guest == nil || r.Active(m.Guest.Gateway, now))
}

// NextEnd returns the first time after the given one at which a member's access ends, or zero.
func (r *Roster) NextEnd(after time.Time) time.Time {
	for m := range r.dated.from(Member{Standing: Standing{Until: after.Add(1)}}) {
		return m.Ends()
	}
	return time.Time{}
}

// Ended returns the members whose access ends after from and no later than to, but for
// those whose lapse an admin has signed.
func (r *Roster) Ended(from, to time.Time) (members []Member) {
	for m := range r.dated.from(Member{Standing: Standing{Until: from.Add(1)}}) {
		if m.Ends().After(to) {
			break
		}
		members = append(members, m)
	}
	return members
}

// SetStanding replaces a member's. It returns r if that is the same.
func (r *Roster) SetStanding(key identity.Key, id identity.ID, s Standing, now time.Time) (*Roster, error) {
	if _, err := r.fullWriter(key, now); err != nil {
		return nil, err
	}
	m, ok := r.Member(id)
	if s.Until = decodeTime(encodeTime(s.Until)); !ok {
		return nil, ErrNoMember
	} else if s == m.Standing {
		return r, nil
	}
	event := m.event(EventExpiry, "never")
	if !s.Until.IsZero() {
		event.Detail = s.Until.Format(time.RFC3339)
	}
	if m.Standing.Pending && !s.Pending {
		event = m.event(EventLetIn, "")
	}
	m.Standing, m.standingSet = s, fresh
	return r.commit(key, now, event, m.encode())
}

// signLapses signs the end of each member whose date is past. Its stamps are the least
// that count, so a renewal that this admin has not heard of still wins.
func (r *Roster) signLapses(key identity.Key, now time.Time) (_ *Roster, err error) {
	for _, m := range r.Ended(time.Time{}, now) {
		event := m.event(EventLapsed, "its access ended at "+m.Ends().Format(time.RFC3339))
		if m.Ends().Equal(m.Standing.Until) {
			m.Standing.Lapsed, m.standingSet = true, least
		} else {
			m.Person.Ended, m.personSet = true, least
		}
		if r, err = r.commit(key, now, event, m.encode()); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (s Standing) encode() *pb.RosterStanding {
	if s == (Standing{}) {
		return nil
	}
	return &pb.RosterStanding{Until: encodeTime(s.Until), Lapsed: s.Lapsed, Pending: s.Pending}
}

func decodeStanding(in *pb.RosterStanding) Standing {
	return Standing{decodeTime(in.GetUntil()), in.GetLapsed(), in.GetPending()}
}
