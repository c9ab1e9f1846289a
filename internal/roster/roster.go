// Package roster is the host's signed account of a session: its members and
// their addresses, invites, servers, routes and policy.
//
// A Roster is an immutable value, safe to share. The host's operations and
// [Roster.Apply] return a new one that shares most of its memory with the old.
// Slices and maps that a Roster hands out must not be changed.
package roster

import (
	"iter"
	"net/netip"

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
)

// A Roster is one signed state of a session.
type Roster struct {
	state
	host identity.ID
	head Head
	last *link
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

// Host returns the member whose key signs the roster.
func (r *Roster) Host() Member {
	host, _ := r.Member(r.host)
	return host
}

// Member finds a member by its ID.
func (r *Roster) Member(id identity.ID) (Member, bool) { return r.members.find(Member{ID: id}) }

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

// Len returns the number of members.
func (r *Roster) Len() int { return r.members.len() }

// Range4 returns the network of the members' IPv4 addresses.
func (r *Roster) Range4() netip.Prefix { return r.ranges.v4 }

// Range6 returns the network of the members' IPv6 addresses.
func (r *Roster) Range6() netip.Prefix { return r.ranges.v6 }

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

// Removed reports whether id was a member and can never be one again.
func (r *Roster) Removed(id identity.ID) bool {
	_, removed := r.Removal(id)
	return removed
}
