package roster

import (
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// Silent reports whether no admin has been heard for the session's time of silence.
func (r *Roster) Silent(now time.Time) bool {
	return r.team != nil && !now.Before(r.Heard(now).Add(r.Silence().After))
}

// Settles reports whether r ends a dispute that was heard of while the roster was then.
// A fork ends with the admin's chain, and a duel, for which forked is zero, with a recovery.
func (r *Roster) Settles(then *Roster, forked identity.ID) bool {
	switch {
	case r.team == nil || then == nil || then.team == nil:
		return true
	case forked == identity.ID{}:
		return r.team.acts.root.id != then.team.acts.root.id
	}
	return r.Role(forked) == RoleNone ||
		slices.ContainsFunc(then.team.chains, func(c *chain) bool { return c.grant.subject == forked && r.team.chain(c.id) == nil })
}

// Deposed says who ended id's time as an admin, by a revocation or a recovery, and when.
func (r *Roster) Deposed(id identity.ID) (by string, when time.Time, ok bool) {
	if r.team == nil || r.Role(id) != RoleNone {
		return "", when, false
	}
	for _, a := range ofKind(r.team.acts.rest, pb.RosterAct_REVOCATION) {
		if a.subject == id {
			return r.nameOf(a.signer), a.time, true
		}
	}
	root := r.team.acts.root
	if !root.is(pb.RosterAct_RECOVERY) {
		return "", when, false
	}
	ok = id == r.host
	for e := range r.events.all() {
		ok = ok || e.By == id || e.Kind == EventAdminAdded && e.Member == id
	}
	return r.nameOf(root.subject), root.time, ok
}
