// Package policy decides what may cross the tunnel.
//
// [Parse] turns a file into a [Policy], [Compile] applies that to the members of
// a session, and a [Filter] holds packets to the resulting [Rules].
package policy

import (
	"iter"
	"net/netip"
	"sync/atomic"

	"tunneld/identity"
)

// A Filter judges the packets between one node and its peers. Packets may be
// judged from many goroutines at once, and those of an open flow allocate
// nothing.
//
// To a gateway, each of its guests is one more peer, which may address any
// destination: it asks Inbound about what the guest sends, and Outbound about
// what it would send to the guest.
type Filter struct {
	self  identity.ID
	view  atomic.Pointer[view]
	drops [reasons]atomic.Uint64
}

// A view is the rules as one node applies them. It is replaced, not changed.
type view struct {
	*Rules
	version uint64
	self    *Member
	peers   map[identity.ID]*peer // empty if self is no member
	// recent spares a lookup for all but the first packet of a batch.
	recent [256]atomic.Pointer[peer]
}

type peer struct {
	*Member
	table *flowTable // handed on from view to view
}

// NewFilter returns self's filter, which drops everything until it has rules.
func NewFilter(self identity.ID) *Filter {
	f := &Filter{self: self}
	f.view.Store(&view{Rules: Compile(nil, Session{})})
	return f
}

// Set replaces the rules, for open flows too. Calls must not overlap.
func (f *Filter) Set(r *Rules) {
	old := f.view.Load()
	v := &view{Rules: r, version: old.version + 1, self: r.byID[f.self], peers: make(map[identity.ID]*peer, len(r.byID))}
	for id, m := range r.byID {
		if v.self == nil || m == v.self {
			continue
		}
		if p := old.peers[id]; p != nil {
			v.peers[id] = &peer{m, p.table}
		} else {
			v.peers[id] = &peer{m, new(flowTable)}
		}
	}
	f.view.Store(v)
	for id, p := range old.peers {
		if _, stays := v.peers[id]; !stays {
			p.table.close()
		}
	}
}

// Rules returns the rules in force.
func (f *Filter) Rules() *Rules { return f.view.Load().Rules }

// Close stops the filter's timers, and leaves it dropping everything.
func (f *Filter) Close() { f.Set(Compile(nil, Session{})) }

// Inbound reports whether a packet that a peer sent may be delivered.
func (f *Filter) Inbound(from identity.ID, packet []byte) bool {
	return f.count(f.view.Load().judge(&from, remote, packet))
}

// Outbound reports whether a packet may be sent to a peer.
func (f *Filter) Outbound(to identity.ID, packet []byte) bool {
	return f.count(f.view.Load().judge(&to, local, packet))
}

// Drops yields every reason, and how many packets were dropped for it.
func (f *Filter) Drops() iter.Seq2[Reason, uint64] {
	return func(yield func(Reason, uint64) bool) {
		for r := pass + 1; r < reasons; r++ {
			if !yield(r, f.drops[r].Load()) {
				return
			}
		}
	}
}

func (f *Filter) count(r Reason) bool {
	if r != pass {
		f.drops[r].Add(1)
	}
	return r == pass
}

func (v *view) judge(id *identity.ID, sender side, packet []byte) Reason {
	var h header
	if h.readAddresses(packet) != len(packet) {
		return malformed
	}
	p := v.peer(id)
	if p == nil {
		return misplaced(remote, sender)
	}
	reason := h.readRest(packet, false)
	if v.ignores(&h) && v.direct(p, &h, sender) {
		return pass
	}
	if reason != pass {
		return reason
	}
	p.table.Lock()
	reason = v.track(p, &h, sender)
	if reason == pass && h.fragmented && h.role != roleFragment {
		p.table.expectFragments(h.fragmentKey())
	}
	p.table.Unlock()
	return reason
}

func (v *view) peer(id *identity.ID) *peer {
	slot := &v.recent[id[0]]
	p := slot.Load()
	if p == nil || p.ID != *id {
		p = v.peers[*id]
		slot.Store(p)
	}
	return p
}

// ignores reports whether a packet between members leaves no state. TCP is
// followed even with no policy, since a later one must know who opened what.
func (v *view) ignores(h *header) bool {
	return v.policy == nil && (h.protocol != protoTCP || h.role == roleFragment)
}

// direct reports whether a packet is between the two nodes themselves.
func (v *view) direct(p *peer, h *header, sender side) bool {
	from, to := p.Member, v.self
	if sender == local {
		from, to = to, from
	}
	if h.is4() {
		return netip.AddrFrom4([4]byte(h.src())) == from.IPv4 && netip.AddrFrom4([4]byte(h.dst())) == to.IPv4
	}
	return netip.AddrFrom16([16]byte(h.src())) == from.IPv6 && netip.AddrFrom16([16]byte(h.dst())) == to.IPv6
}

// misplaced is the reason for an address that does not belong on its side.
func misplaced(s, sender side) Reason {
	if s == sender {
		return wrongSource
	}
	return wrongDestination
}
