package policy

import (
	"iter"
	"math/bits"
	"net/netip"
	"slices"

	"tunneld/identity"
	"tunneld/internal/base/cow"
)

// A Member is a machine of the session, and the addresses that it answers for.
type Member struct {
	ID         identity.ID
	Name       string // for messages and questions; rules go by Session.Names
	IPv4, IPv6 netip.Addr
	Tags       []string
	Routes     []netip.Prefix // the approved subnets behind it
	Sites      []netip.Prefix // those of Routes that have no NAT, and so may open flows
	Exit       bool           // the internet is behind it
	Gateway    identity.ID    // the member that a guest is behind; zero for others
	User       string         // its owner's address in lower case, or ""
	Groups     []string       // its owner's, at the provider
	NameGiven  bool           // an admin chose Name, so it can be one that the policy awaits
}

// A Session is what gives a policy its meaning.
type Session struct {
	Ranges  []netip.Prefix // of the members' addresses
	Members []Member
	// Names has the member that each name in the policy stands for, whatever
	// it is called now. A name that is missing stands for nobody. One with the zero ID
	// is awaited: it stands for whichever member has been given that name.
	Names map[string]identity.ID
}

// Rules are a policy applied to a session. They never change, but each verdict heeds
// the clock: see [Policy.Ended].
type Rules struct {
	policy  *Policy // nil if there is none
	session Session // without its Members
	byID    *cow.Map[identity.ID, *Member]
	byAddr  *cow.Map[netip.Addr, *Member]
	names   map[identity.ID][]string
	subnets []netip.Prefix
	sites   []netip.Prefix // like subnets, it has each once for every router
	own     []chunk        // the rules that lead to the sender's own machines
}

// Compile applies p to s, which it keeps. A nil p allows members everything.
// The cost grows with the members, and not with the rules.
func Compile(p *Policy, s Session) *Rules {
	r := &Rules{
		policy:  p,
		session: Session{Ranges: s.Ranges, Names: s.Names},
		byID:    new(cow.Map[identity.ID, *Member]),
		byAddr:  new(cow.Map[netip.Addr, *Member]),
		names:   make(map[identity.ID][]string, len(s.Names)),
	}
	for i := range s.Members {
		r.add(&s.Members[i])
	}
	for name, id := range s.Names {
		r.names[id] = append(r.names[id], name)
	}
	if p != nil && r.meansOwn(ownMachines) {
		r.own = p.to[ownMachines]
	}
	return r
}

// With returns the rules after members have joined or changed, and others have been
// removed. It keeps changed, and its cost grows with those and not with the session.
func (r *Rules) With(changed []Member, removed []identity.ID) *Rules {
	next := *r
	next.byID, next.byAddr = r.byID.Clone(), r.byAddr.Clone()
	next.subnets, next.sites = slices.Clone(r.subnets), slices.Clone(r.sites)
	for _, id := range removed {
		next.remove(id)
	}
	for _, m := range changed {
		next.remove(m.ID)
	}
	for i := range changed {
		next.add(&changed[i])
	}
	return &next
}

func (r *Rules) add(m *Member) {
	if slices.ContainsFunc(m.Groups, func(group string) bool { return group != foldASCII(group) }) {
		folded := *m
		folded.Groups = nil
		for _, group := range m.Groups {
			folded.Groups = append(folded.Groups, foldASCII(group))
		}
		m = &folded
	}
	r.byID.Put(m.ID, m)
	r.byAddr.Put(m.IPv4, m)
	r.byAddr.Put(m.IPv6, m)
	r.subnets, r.sites = append(r.subnets, m.Routes...), append(r.sites, m.Sites...)
}

func (r *Rules) remove(id identity.ID) {
	m := r.byID.Get(id)
	if m == nil {
		return
	}
	r.byID.Delete(id)
	r.byAddr.Delete(m.IPv4)
	r.byAddr.Delete(m.IPv6)
	r.subnets, r.sites = deleteOnce(r.subnets, m.Routes), deleteOnce(r.sites, m.Sites)
}

func deleteOnce(from, networks []netip.Prefix) []netip.Prefix {
	for _, n := range networks {
		i := slices.Index(from, n)
		from = slices.Delete(from, i, i+1)
	}
	return from
}

// Allows reports whether one member may reach a service of another.
func (r *Rules) Allows(from, to identity.ID, s Service) bool {
	target := r.byID.Get(to)
	return target != nil && r.decide(place{member: r.byID.Get(from)}, place{member: target}, s).Allowed
}

// A place is one end of a flow: a member, or else an address in a subnet or on
// the internet.
type place struct {
	member   *Member
	addr     netip.Addr
	internet bool
	hostBits uint8 // if not zero, it is all of the network that starts at addr
	site     bool  // it is in a subnet without NAT
}

func placeOf(network netip.Prefix) place {
	return place{addr: network.Addr(), hostBits: uint8(network.Addr().BitLen() - network.Bits())}
}

// network is the zero Prefix for a member, and for the internet as a whole.
func (p place) network() netip.Prefix {
	return netip.PrefixFrom(p.addr, p.addr.BitLen()-int(p.hostBits))
}

// opens reports whether p is of a kind that rules can let open flows.
func (p place) opens() bool { return p.member != nil || p.site }

// behind finds addr among the addresses that node answers for.
func (r *Rules) behind(node *Member, addr netip.Addr) (place, bool) {
	if m := r.byAddr.Get(addr); m != nil {
		return place{member: m}, m == node || m.Gateway == node.ID
	}
	return r.outside(addr, node.Routes, node.Sites, node.Exit)
}

// anywhere finds addr, whoever answers for it.
func (r *Rules) anywhere(addr netip.Addr) (place, bool) {
	if m := r.byAddr.Get(addr); m != nil {
		return place{member: m}, true
	}
	return r.outside(addr, r.subnets, r.sites, true)
}

func (r *Rules) outside(addr netip.Addr, routes, sites []netip.Prefix, exit bool) (place, bool) {
	switch {
	case within(r.session.Ranges, addr):
		return place{}, false
	case within(routes, addr):
		return place{addr: addr, site: r.inSite(place{addr: addr}, sites)}, true
	}
	// A subnet with public addresses is not opened by a rule for the internet.
	return place{addr: addr, internet: true}, exit && isPublic(addr) && !within(r.subnets, addr)
}

// notPublic is what netip takes for global unicast, though it leads only to
// the exit's own surroundings.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"),
	netip.MustParsePrefix("::ffff:0:0/96"),
	netip.MustParsePrefix("fec0::/10"),
}

func isPublic(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !within(notPublic, addr)
}

func within(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(addr) })
}

// A Verdict says whether a flow may be opened, and by which rule.
type Verdict struct {
	Allowed bool
	// Rule counts the rules from 1, and Line is where it starts. Both are zero
	// if no rule allows the flow, or if there is no policy.
	Rule, Line int
}

// decide finds the first rule that allows a flow.
func (r *Rules) decide(from, to place, s Service) Verdict {
	if !from.opens() || r.policy == nil {
		return Verdict{Allowed: from.opens() && s.protocol != protoConsole}
	}
	for i := range r.between(from, to) {
		if rule := &r.policy.rules[i]; rule.allows(s) {
			return Verdict{Allowed: true, Rule: i + 1, Line: rule.line}
		}
	}
	return Verdict{}
}

// between yields, in order, the rules that select both ends.
func (r *Rules) between(from, to place) iter.Seq[int] {
	return func(yield func(int) bool) {
		var sources, targets ruleSet
		r.collect(&sources, r.policy.from, from)
		r.collect(&targets, r.policy.to, to)
		if sameUser(from.member, to.member) {
			targets.add(r.own)
		}
		r.shared(&sources, &targets, yield)
	}
}

// shared yields, in order, the rules of both sets that have not ended.
func (r *Rules) shared(a, b *ruleSet, yield func(int) bool) {
	for i := range (len(r.policy.rules) + 63) / 64 {
		for both := a[i] & b[i]; both != 0; both &= both - 1 {
			if n := i*64 + bits.TrailingZeros64(both); !r.policy.rules[n].ended() && !yield(n) {
				return
			}
		}
	}
}

func sameUser(a, b *Member) bool { return a != nil && b != nil && a.User != "" && a.User == b.User }

// meansOwn reports whether s is the word for the sender's own machines. To the first release
// it was a name like any other, and so it is wherever a member is bound to it.
func (r *Rules) meansOwn(s selector) bool {
	_, bound := r.session.Names[s.name]
	return s == ownMachines && !bound
}

func (r *Rules) awaits(name string) bool {
	id, listed := r.session.Names[name]
	return listed && id == identity.ID{}
}

// collect adds to set the rules of ix that select p.
func (r *Rules) collect(set *ruleSet, ix index, p place) {
	r.selectors(p, func(s selector) { set.add(ix[s]) })
}

// selectors calls f with all that select p, whoever the sender is.
func (r *Rules) selectors(p place, f func(selector)) {
	grouped := func(kind selectorKind, names ...string) {
		for _, name := range names {
			s := selector{kind: kind, name: name}
			f(s)
			for _, group := range r.policy.groups[s] {
				f(group)
			}
		}
	}
	if m := p.member; m != nil {
		f(selector{kind: selectAll})
		if m.ID != (identity.ID{}) {
			grouped(selectName, r.names[m.ID]...)
		}
		if m.NameGiven && r.awaits(m.Name) {
			grouped(selectName, m.Name)
		}
		if m.User != "" {
			grouped(selectUser, m.User)
		}
		grouped(selectTag, m.Tags...)
		grouped(selectSSO, m.Groups...)
		return
	}
	if p.internet {
		f(selector{kind: selectInternet})
	}
	for _, length := range r.policy.lengths {
		if network, err := p.addr.Prefix(length); err == nil && length+int(p.hostBits) <= p.addr.BitLen() {
			f(selector{kind: selectNetwork, network: network})
		}
	}
}
