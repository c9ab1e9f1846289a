package roster

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
)

// IsDevice reports whether m is a guest that its owner added by signing in. Its gateway is
// the admin that admitted it.
func (m *Member) IsDevice() bool { return m.Guest != nil && m.signedIn }

// removableBy reports whether an admit-only admin may remove m.
func (m *Member) removableBy(admin identity.ID) bool {
	return m.Ephemeral || m.IsDevice() && m.Guest.Gateway == admin
}

// Devices returns those of a gateway that belong to a [Person.Subject], by rising address.
func (r *Roster) Devices(gateway identity.ID, subject string) []Member {
	return slices.DeleteFunc(r.Guests(gateway), func(m Member) bool { return !m.IsDevice() || m.Person.Subject != subject })
}

func (r *Roster) addDevice(key identity.Key, m Member, wireGuard [32]byte, inv Invite, now time.Time) (*Roster, Member, error) {
	if !inv.SignIn || m.ID != GuestID(wireGuard) {
		return nil, Member{}, errors.New("a device needs a sign-in, and the ID of its key")
	}
	m.Guest = &Guest{Key: wireGuard, Gateway: key.ID()}
	return r.add(key, m, now, "as a device, "+m.Person.describe(), inv.encode())
}

// Reachable returns the session's ranges, and then every approved subnet.
func (r *Roster) Reachable() []netip.Prefix {
	var subnets []netip.Prefix
	for _, m := range r.Routers() {
		subnets = append(subnets, r.Routes(m).Prefixes...)
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	return slices.Concat(r.Ranges(), slices.Compact(subnets))
}
