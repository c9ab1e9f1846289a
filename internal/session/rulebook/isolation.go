package rulebook

import (
	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// An Isolation says which members of one roster are to have no path to each other. It never
// changes. The zero Isolation parts nobody.
type Isolation struct{ book book }

// At returns the Isolation of another roster of the session, or of nil.
func (i Isolation) At(r *roster.Roster) Isolation {
	if r == nil || r.Level() == roster.Level1 {
		return Isolation{}
	}
	return Isolation{i.book.at(r, (*policy.Policy).Isolates)}
}

// InForce reports whether the policy isolates.
func (i Isolation) InForce() bool { return i.book.rules != nil }

// Parts reports whether a and b are to have no path. Everyone may have one to a relay.
func (i Isolation) Parts(a, b identity.ID) bool {
	return i.Unlinks(a, b) && i.book.roster.Relay(a) == nil && i.book.roster.Relay(b) == nil
}

// Unlinks reports whether a and b are members that no rule connects, in either direction, and
// of which neither is needed for news of the roster. They are to have no link.
func (i Isolation) Unlinks(a, b identity.ID) bool {
	r := i.book.roster
	if !i.InForce() || r.BringsNews(a) || r.BringsNews(b) || !r.Has(a) || !r.Has(b) {
		return false
	}
	here, there := withGuests(r, a), withGuests(r, b)
	return !i.book.rules.Connects(here, there) && !i.book.rules.Connects(there, here)
}

func withGuests(r *roster.Roster, gateway identity.ID) []identity.ID {
	ids := []identity.ID{gateway}
	for _, guest := range r.Guests(gateway) {
		ids = append(ids, guest.ID)
	}
	return ids
}
