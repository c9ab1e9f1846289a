package rendezvous

import (
	"errors"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// Level returns the highest level of roster that the server reads, as of its last
// answer to a registration. It is 0 before the first.
func (c *Client) Level() uint32 { return c.level.Load() }

func (c *Client) noteLevel(stated uint32) { c.level.Store(max(stated, uint32(roster.Level1))) }

func (r *registration) level() roster.Level {
	return max(roster.Level(r.request.GetLevel()), roster.Level1)
}

func (r *registration) tooOldFor(e *cachedRoster) bool { return e != nil && r.level() < e.Level() }

// turnAway ends the registration of a node below the session's level, for why. A member
// first gets the last roster that it can read, which may tell it to deny all traffic.
func (r *registration) turnAway(why error) error {
	r.server.mu.RLock()
	last := r.session.former[r.level()]
	r.server.mu.RUnlock()
	if errors.Is(why, errTooOld) && r.request.GetLevel() == 0 {
		why = errBadRequest // which the first release has words for, and they ask for an upgrade
	}
	if !last.has(r.binding.node.id) {
		return why
	}
	return errors.Join(r.tell(last), why)
}

// founderAdmits reports whether a joiner of any age can reach an admin, which refuses one
// that is too old in better words than a code has. The caller holds Server.mu.
func (s *session) founderAdmits() bool {
	for _, admin := range s.onlineAdmins() {
		if identity.SessionOf(admin.binding.node.id) == s.id {
			return true
		}
	}
	return false
}
