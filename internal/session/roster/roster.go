// Package roster is the signed account of a session: its members and
// their addresses, invites, servers, routes and policy.
//
// A Roster is an immutable value, safe to share. The host's operations and
// [Roster.Apply] return a new one that shares most of its memory with the old.
// Slices and maps that a Roster hands out must not be changed.
package roster

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"tunneld/identity"
)

// Limits of a roster.
const (
	MaxUpdateSize = 16 << 20 // bytes; a whole roster fits in one Update
	MaxMembers    = 100_000
	MaxInvites    = 20_000
	MaxServers    = 16
	MaxAddrs      = 32 // in one list of a server's or the host's addresses
	MaxTags       = 64 // of one member
	MaxRoutes     = 256
	MaxPolicySize = 4 << 20
	MaxEpochs     = 256
	MaxHistory    = 500 // events in a snapshot
	MaxAdmins     = 16
	MaxActs       = 1024 // grants and revocations since the last recovery
	MaxChains     = 16   // of one admin
)

// A Roster is one signed state of a session.
type Roster struct {
	state
	host   identity.ID
	head   Head
	last   *link        // at level 1
	team   *team        // at level 2
	user   string       // see As
	signed *signedEvent // see Signed
}

// Head identifies this state. A nil Roster has the zero Head.
func (r *Roster) Head() Head {
	if r == nil {
		return Head{}
	}
	return r.head
}

// Session returns the session that the roster describes.
func (r *Roster) Session() identity.Session { return identity.SessionOf(r.host) }

// Host returns the founder, of which only the ID is left once it is removed.
func (r *Roster) Host() Member {
	host, _ := r.Member(r.host)
	host.ID = r.host
	return host
}

// As returns r, such that the log names a local user for the changes made to it.
func (r *Roster) As(user string) *Roster {
	if r.user == user {
		return r
	}
	as := *r
	as.user = user
	return &as
}

// Member finds a member by its ID.
func (r *Roster) Member(id identity.ID) (Member, bool) { return r.members.find(Member{ID: id}) }

// Has reports whether id is a member. A nil Roster has none.
func (r *Roster) Has(id identity.ID) bool { return r != nil && r.members.has(Member{ID: id}) }

// Find looks a member up as a person names it: by name, full name, address or ID.
func (r *Roster) Find(text string) (Member, bool) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return r.ByAddr(addr)
	}
	var id identity.ID
	if id.UnmarshalText([]byte(text)) == nil && r.Has(id) {
		return r.Member(id)
	}
	name, _ := r.Relative(text)
	return r.ByName(name)
}

// ByName finds a member by its name, in any letter case.
func (r *Roster) ByName(name string) (Member, bool) { return r.names.find(Member{Name: fold(name)}) }

// ByAddr finds a member by either of its addresses.
func (r *Roster) ByAddr(addr netip.Addr) (Member, bool) {
	addr = addr.Unmap()
	m, ok := r.addrs.find(Member{offset: r.ranges.offsetOf(addr)})
	if !ok || addr != m.IPv4 && addr != m.IPv6 {
		return Member{}, false
	}
	return m, true
}

// Members yields every member, the host and guests included, by rising address.
func (r *Roster) Members() iter.Seq[Member] { return r.addrs.all() }

// Routers returns the members with routes offered or approved, by rising address.
func (r *Roster) Routers() []Member { return slices.Collect(r.routers.all()) }

// Guests returns a gateway's guests, by rising address.
func (r *Roster) Guests(gateway identity.ID) (guests []Member) {
	for m := range r.guests.from(Member{Guest: &Guest{Gateway: gateway}}) {
		if m.Guest.Gateway != gateway {
			break
		}
		guests = append(guests, m)
	}
	return guests
}

// Len returns the number of members.
func (r *Roster) Len() int { return r.members.len() }

// Range4 returns the network of the members' IPv4 addresses.
func (r *Roster) Range4() netip.Prefix { return r.ranges.v4 }

// Range6 returns the network of the members' IPv6 addresses.
func (r *Roster) Range6() netip.Prefix { return r.ranges.v6 }

// Ranges returns both.
func (r *Roster) Ranges() []netip.Prefix { return []netip.Prefix{r.ranges.v4, r.ranges.v6} }

// InRange reports whether addr lies in either range. For a nil Roster, none does.
func (r *Roster) InRange(addr netip.Addr) bool {
	return r != nil && (r.ranges.v4.Contains(addr) || r.ranges.v6.Contains(addr))
}

// Serverless reports whether the session has no rendezvous.
func (r *Roster) Serverless() bool { return len(r.reach.servers) == 0 }

// Servers returns the session's rendezvous servers.
func (r *Roster) Servers() []Server { return r.reach.servers }

// HostAddrs returns where the host is reached without a server, as host:port.
func (r *Roster) HostAddrs() []string { return r.reach.hostAddrs }

// Policy returns the policy. Its Source is empty if there is none.
func (r *Roster) Policy() Policy { return r.policy }

// Invite finds an invite by its key, whether or not it still works.
func (r *Roster) Invite(key identity.ID) (Invite, bool) { return r.invites.find(Invite{Key: key}) }

// Invites yields the invites, spent ones included.
func (r *Roster) Invites() iter.Seq[Invite] { return r.invites.all() }

// Removal says how id ceased to be a member.
func (r *Roster) Removal(id identity.ID) (Removal, bool) { return r.removals.find(Removal{ID: id}) }

// Removals yields every removal.
func (r *Roster) Removals() iter.Seq[Removal] { return r.removals.all() }

// nameOf returns the name that id has or had, or else its short form.
func (r *Roster) nameOf(id identity.ID) string {
	m, _ := r.Member(id)
	removal, _ := r.Removal(id)
	return cmp.Or(m.Name, removal.Name, id.Short())
}

// Removed reports whether id was a member and can never be one again.
func (r *Roster) Removed(id identity.ID) bool {
	_, removed := r.Removal(id)
	return removed
}
