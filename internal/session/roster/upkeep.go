package roster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"tunneld/identity"
)

// DefaultSilence is the time of silence of a session that has set none.
const DefaultSilence = 7 * 24 * time.Hour

// Silence is how long a node may hear from no admin.
type Silence struct {
	After time.Duration
	// Strict has a node deny all traffic past that time.
	Strict bool

	set Stamp
}

// Silence returns the session's, which is zero at level 1.
func (r *Roster) Silence() Silence {
	if r.team == nil {
		return Silence{}
	}
	return Silence{After: cmp.Or(r.silence.After, DefaultSilence), Strict: r.silence.Strict}
}

// SetSilence replaces the time of silence. It returns r if that is the same.
func (r *Roster) SetSilence(key identity.Key, s Silence, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	switch s.After = s.After.Truncate(time.Second); {
	case err != nil:
		return nil, err
	case s.After < minSilence || s.After > maxSilence:
		return nil, fmt.Errorf("the time of silence must be from %v to ten years", minSilence)
	case s == r.Silence():
		return r, nil
	}
	s.set = w.stamp(r.silence.set)
	detail := "nodes say so after " + s.After.String()
	if s.Strict {
		detail += ", and deny all traffic"
	}
	return w.sign(Event{Kind: EventSilence, Detail: detail}, s.encode())
}

const (
	minSilence = 10 * time.Second
	maxSilence = 10 * 366 * 24 * time.Hour
)

// Heard returns the date of the newest entry, which is zero at level 1. One that lies
// further ahead of now than the time of silence does not count.
func (r *Roster) Heard(now time.Time) (heard time.Time) {
	if r.team == nil {
		return heard
	}
	for _, c := range r.team.chains {
		if t := c.last().time; t.After(heard) && t.Sub(now) <= r.Silence().After {
			heard = t
		}
	}
	return heard
}

// HeartbeatDue returns when an admin should next sign, if none does before.
func (r *Roster) HeartbeatDue(now time.Time) time.Time {
	return r.Heard(now).Add(r.Silence().After / 4)
}

// Upkeep signs whatever is due from an admin that is on: heirs, the outcome of some clashes, each lapse, the
// revocation of admins that were removed as members, and a sign of life. It returns r
// if nothing is.
func (r *Roster) Upkeep(key identity.Key, now time.Time) (_ *Roster, err error) {
	if r.team == nil || r.Role(key.ID()) == RoleNone {
		return r, nil
	}
	if r.Role(key.ID()) == RoleFull {
		if r, err = r.settleHeirs(key, now); err != nil {
			return nil, err
		}
		if r, err = r.settleClashes(key, now); err != nil {
			return nil, err
		}
		if r, err = r.removeBarred(key, now); err != nil {
			return nil, err
		}
		if r, err = r.signLapses(key, now); err != nil {
			return nil, err
		}
		for _, admin := range r.Admins() {
			if _, recoverable := r.RecoveryKey(); r.Removed(admin.ID) && admin.ID != key.ID() && (admin.ID != r.host || recoverable) {
				if r, err = r.RemoveAdmin(key, admin.ID, time.Time{}, now); err != nil {
					return nil, err
				}
			}
		}
	}
	if now.Before(r.HeartbeatDue(now)) {
		return r, nil
	}
	return r.commit(key, now, Event{})
}

func (r *Roster) settleClashes(key identity.Key, now time.Time) (_ *Roster, err error) {
	const atOnce = 16 // so that a flood of them holds up no revocation
	for tries := min(len(r.team.clashes), atOnce); tries > 0 && len(r.team.clashes) > 0 && err == nil; tries-- {
		c := r.team.clashes[0]
		if removal, _ := r.Removal(c.id); c.surplus {
			removal.Time = now
			r, err = r.commit(key, now, Event{Kind: EventRemoved, Member: c.id, Name: removal.Name, Detail: c.note}, removal.encode())
		} else {
			m, _ := r.Member(c.id)
			if r.policy.Awaits(m.Name) && !r.Awaited(m) { // or this would pass for an admin's choice
				m.Name = nameFor(m.ID, m.Name, r.nameKnown)
			}
			m.nameSet, m.addressSet = fresh, fresh
			r, err = r.commit(key, now, m.event(EventMerged, c.note), m.encode())
		}
	}
	return r, err
}

// LostPolicy returns the policy that an admin set last, if it gave way to one whose
// author had not seen it.
func (r *Roster) LostPolicy(admin identity.ID) (Policy, bool) {
	if r.team == nil || r.Role(admin) != RoleFull {
		return Policy{}, false
	}
	c := r.team.chainOf(r.team.acts.grantOf(admin))
	own := c.policy
	seen := slices.ContainsFunc(r.policy.seen, func(s Stamp) bool { return s.Epoch == own.entry.Epoch && s.Seq >= own.entry.Seq })
	return own, own.entry.Epoch == c.id && own.Set != r.policy.Set && !seen
}
