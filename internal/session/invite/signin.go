package invite

import (
	"time"

	"tunneld/internal/session/roster"
)

// OfSignIn returns the invite with which people sign in, if it is open. Its secret is
// in the roster, since it admits nobody by itself.
func OfSignIn(r *roster.Roster) (_ Invite, open bool) {
	sso, _ := r.SSO()
	terms, known := r.Invite(sso.Invite)
	inv := New(r.Host().ID, r.Servers(), r.HostAddrs())
	inv.Pins = r.Pins()
	copy(inv.Secret[:], sso.Secret)
	return inv, known && terms.Check(time.Now()) == nil
}
