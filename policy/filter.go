// Package policy decides which IP packets may cross the tunnel.
package policy

import (
	"iter"
	"net/netip"
	"sync/atomic"

	"tunneld/identity"
)

// A Member is a node of the session, and the addresses that it owns.
type Member struct {
	ID         identity.ID
	IPv4, IPv6 netip.Addr
}

// A Filter judges the packets between one node and its peers. Its methods may
// be called at once from any goroutine; judging neither locks nor allocates.
type Filter struct {
	self  identity.ID
	rules atomic.Pointer[rules]
	drops [reasons]atomic.Uint64
}

// rules is everything that a verdict depends on. It is never changed, only
// replaced.
type rules struct {
	owners map[netip.Addr]identity.ID
}

// NewFilter returns self's filter, which drops everything until it has members.
func NewFilter(self identity.ID) *Filter {
	f := &Filter{self: self}
	f.rules.Store(&rules{})
	return f
}

// SetMembers replaces the members, among which is the filter's own node.
func (f *Filter) SetMembers(members iter.Seq[Member]) {
	owners := make(map[netip.Addr]identity.ID)
	for m := range members {
		owners[m.IPv4], owners[m.IPv6] = m.ID, m.ID
	}
	f.rules.Store(&rules{owners: owners})
}

// Inbound reports whether a packet that a peer sent may be delivered.
func (f *Filter) Inbound(from identity.ID, packet []byte) bool {
	return f.allow(from, f.self, packet)
}

// Outbound reports whether a packet may be sent to a peer.
func (f *Filter) Outbound(to identity.ID, packet []byte) bool {
	return f.allow(f.self, to, packet)
}

// Drops yields every reason, and how many packets were dropped for it.
func (f *Filter) Drops() iter.Seq2[Reason, uint64] {
	return func(yield func(Reason, uint64) bool) {
		for r := range reasons {
			if !yield(r, f.drops[r].Load()) {
				return
			}
		}
	}
}

func (f *Filter) allow(from, to identity.ID, packet []byte) bool {
	reason, drop := f.rules.Load().judge(from, to, packet)
	if drop {
		f.drops[reason].Add(1)
	}
	return !drop
}

func (r *rules) judge(from, to identity.ID, packet []byte) (reason Reason, drop bool) {
	h, ok := parseHeader(packet)
	switch {
	case !ok:
		return Malformed, true
	case !r.owns(from, h.src):
		return WrongSource, true
	case !r.owns(to, h.dst):
		return WrongDestination, true
	}
	return 0, false
}

func (r *rules) owns(id identity.ID, addr netip.Addr) bool {
	owner, ok := r.owners[addr]
	return ok && owner == id
}
