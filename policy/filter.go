// Package policy decides what may cross the tunnel.
//
// [Parse] turns a file into a [Policy], [Compile] applies that to the members of
// a session, and a [Filter] holds packets to the resulting [Rules].
package policy

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/cow"
)

// A Filter judges the packets between one node and its peers. Packets may be
// judged from many goroutines at once, and those of an open flow allocate
// nothing.
//
// To a gateway, each of its guests is one more peer, which may address any
// destination: it asks Inbound about what the guest sends, and Outbound about
// what it would send to the guest.
type Filter struct {
	self   identity.ID
	view   atomic.Pointer[view]
	drops  [reasons]atomic.Uint64
	resets *rate.Limiter

	mu sync.Mutex // held while view is replaced
	// sites has the flows with each site that is in use. They belong to none of its
	// routers, so that a flow can begin by one and go on by another.
	sites map[netip.Prefix]*flowTable
}

// A view is the rules as one node applies them. It is replaced, not changed.
type view struct {
	*Rules
	version uint64
	self    *Member
	peers   *cow.Map[identity.ID, *peer] // those that a packet has been judged for
	watcher *Watcher                     // nil if there is none
	// recent spares a lookup for all but the first packet of a batch.
	recent [256]atomic.Pointer[peer]
}

type peer struct {
	*Member
	table *flowTable   // handed on from view to view
	sites []*flowTable // for each of Sites
}

// NewFilter returns self's filter, which drops everything until it has rules.
func NewFilter(self identity.ID) *Filter {
	f := &Filter{self: self, resets: rate.NewLimiter(resetRate, resetBurst), sites: map[netip.Prefix]*flowTable{}}
	f.view.Store(&view{Rules: Compile(nil, Session{}), peers: new(cow.Map[identity.ID, *peer])})
	return f
}

// Set replaces the rules, for open flows too. Its cost grows with the peers that
// have been in use.
func (f *Filter) Set(r *Rules) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.view.Load()
	v := &view{Rules: r, version: old.version + 1, self: r.byID.Get(f.self), peers: old.peers.Clone(), watcher: old.watcher}
	var gone []*flowTable
	for id, p := range old.peers.All() {
		switch m := r.byID.Get(id); {
		case m == nil || v.self == nil:
			v.peers.Delete(id)
			gone = append(gone, p.table)
		case m != p.Member:
			v.peers.Put(id, f.newPeer(m, p.table))
		}
	}
	for site, table := range f.sites {
		if v.self == nil || !slices.Contains(r.sites, site) {
			delete(f.sites, site)
			gone = append(gone, table)
		}
	}
	f.view.Store(v)
	for _, table := range gone {
		table.close()
	}
}

// newPeer needs f locked.
func (f *Filter) newPeer(m *Member, table *flowTable) *peer {
	p := &peer{Member: m, table: table}
	for _, site := range m.Sites {
		if f.sites[site] == nil {
			f.sites[site] = new(flowTable)
		}
		p.sites = append(p.sites, f.sites[site])
	}
	return p
}

// eachFlow needs f locked.
func (f *Filter) eachFlow(visit func(*flow)) {
	tables := slices.Collect(maps.Values(f.sites))
	for _, p := range f.view.Load().peers.All() {
		tables = append(tables, p.table)
	}
	for _, table := range tables {
		table.Lock()
		for _, known := range table.flows {
			visit(known)
		}
		table.Unlock()
	}
}

// viewWith returns the view in force, and in it id's state, which is made on first
// use. That is nil unless id is another member.
func (f *Filter) viewWith(id *identity.ID) (*view, *peer) {
	v := f.view.Load()
	if p := v.peer(id); p != nil || !v.hasPeer(*id) {
		return v, p
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if v = f.view.Load(); v.peer(id) == nil && v.hasPeer(*id) {
		v = &view{Rules: v.Rules, version: v.version, self: v.self, peers: v.peers.Clone(), watcher: v.watcher}
		v.peers.Put(*id, f.newPeer(v.byID.Get(*id), new(flowTable)))
		f.view.Store(v)
	}
	return v, v.peer(id)
}

func (v *view) hasPeer(id identity.ID) bool {
	m := v.byID.Get(id)
	return m != nil && v.self != nil && m != v.self
}

// Rules returns the rules in force.
func (f *Filter) Rules() *Rules { return f.view.Load().Rules }

// Close stops the filter's timers, and leaves it dropping everything.
func (f *Filter) Close() { f.Set(Compile(nil, Session{})) }

// Inbound reports whether a packet that a peer sent may be delivered.
func (f *Filter) Inbound(from identity.ID, packet []byte) bool {
	return f.count(f.judge(&from, remote, packet))
}

// Outbound reports whether a packet may be sent to a peer.
func (f *Filter) Outbound(to identity.ID, packet []byte) bool {
	return f.count(f.judge(&to, local, packet))
}

// StillOutbound is Outbound for a packet that passed, and has waited since. Its
// bytes are not counted again.
func (f *Filter) StillOutbound(to identity.ID, packet []byte) bool {
	return f.count(f.judgeWith(&header{repeated: true}, &to, local, packet))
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

func (f *Filter) judge(id *identity.ID, sender side, packet []byte) Reason {
	return f.judgeWith(new(header), id, sender, packet)
}

// judgeWith reads the packet into h.
func (f *Filter) judgeWith(h *header, id *identity.ID, sender side, packet []byte) Reason {
	if h.readAddresses(packet) != len(packet) {
		return malformed
	}
	v, p := f.viewWith(id)
	reason := h.readRest(packet, false)
	if p == nil {
		if reason == pass && (sender == local || !v.borrowsSource(*id, h)) {
			v.deny(h, sender)
		}
		return misplaced(remote, sender)
	}
	if v.ignores(h) && (v.watcher == nil || reason != pass) && v.direct(p, h, sender) {
		return pass
	}
	if reason != pass {
		return reason
	}
	table := v.tableFor(p, h, sender)
	table.Lock()
	reason = v.track(p, table, h, sender)
	table.heard = table.heard || reason == pass && sender == remote
	if reason == pass && h.fragmented && h.role != roleFragment {
		table.expectFragments(expected{h.fragmentKey(), h.account})
	}
	table.Unlock()
	if reason == noRule || reason == notAReply || reason == wrongDestination {
		v.deny(h, sender)
	}
	return reason
}

func (v *view) peer(id *identity.ID) *peer {
	slot := &v.recent[id[0]]
	p := slot.Load()
	if p == nil || p.ID != *id {
		p = v.peers.Get(*id)
		slot.Store(p)
	}
	return p
}

// ignores reports whether a packet between members needs no state. TCP is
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
