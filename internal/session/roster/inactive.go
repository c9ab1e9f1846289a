package roster

import (
	"cmp"
	"fmt"
	"time"

	"tunneld/identity"
)

// WhyInactive says why a member carries no traffic at this time, and what would change
// that. It is nil for one that does, and for a stranger.
func (r *Roster) WhyInactive(id identity.ID, now time.Time) error {
	m, ok := r.Member(id)
	switch {
	case !ok || r.Active(id, now):
		return nil
	case m.Active(now):
		return fmt.Errorf("%s is a guest, and %w", m.Name, cmp.Or(r.WhyInactive(m.Guest.Gateway, now), ErrNoMember))
	case m.isBarred:
		return fmt.Errorf("%s belongs to %s, who was removed from the session", m.Name, m.Person.label())
	case m.Standing.Pending:
		return fmt.Errorf("%s waits for approval; an admin can run `tunneld members approve %[1]s`", m.Name)
	case m.Overstayed(now):
		return fmt.Errorf("the access of %s has ended; an admin can renew it with `tunneld members expire %[1]s 7d`", m.Name)
	case m.IsDevice():
		return fmt.Errorf("the sign-in of %s has ended; its owner can renew it on the self-service page", m.Name)
	}
	return fmt.Errorf("the sign-in of %s has ended; run `tunneld login` there", m.Name)
}

// Overstayed reports whether the end date that an admin set has passed.
func (m *Member) Overstayed(now time.Time) bool {
	return m.Standing.Lapsed || !m.Standing.Until.IsZero() && !now.Before(m.Standing.Until)
}
