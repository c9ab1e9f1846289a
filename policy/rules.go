package policy

import (
	"iter"
	"math/bits"
	"net/netip"
	"slices"

	"tunneld/identity"
)

// A Member is a machine of the session, and the addresses that it answers for.
type Member struct {
	ID         identity.ID
	Name       string // for messages and questions; rules go by Session.Names
	IPv4, IPv6 netip.Addr
	Tags       []string
	Routes     []netip.Prefix // the approved subnets behind it
	Exit       bool           // the internet is behind it
	Gateway    identity.ID    // the member that a guest is behind; zero for others
}

// A Session is what gives a policy its meaning.
type Session struct {
	Ranges  []netip.Prefix // of the members' addresses
	Members []Member
	// Names has the member that each name in the policy stands for, whatever
	// it is called now. A name that is missing stands for nobody.
	Names map[string]identity.ID
}

// Rules are a policy applied to a session. They never change.
type Rules struct {
	policy  *Policy // nil if there is none
	session Session
	byID    map[identity.ID]*Member
	byAddr  map[netip.Addr]*Member
	names   map[identity.ID][]string
	subnets []netip.Prefix
}

// Compile applies p to s, which it keeps. A nil p allows members everything.
// The cost grows with the members, and not with the rules.
func Compile(p *Policy, s Session) *Rules {
	r := &Rules{
		policy:  p,
		session: s,
		byID:    make(map[identity.ID]*Member, len(s.Members)),
		byAddr:  make(map[netip.Addr]*Member, 2*len(s.Members)),
		names:   make(map[identity.ID][]string, len(s.Names)),
	}
	for i := range s.Members {
		m := &s.Members[i]
		r.byID[m.ID], r.byAddr[m.IPv4], r.byAddr[m.IPv6] = m, m, m
		r.subnets = append(r.subnets, m.Routes...)
	}
	for name, id := range s.Names {
		r.names[id] = append(r.names[id], name)
	}
	return r
}

// Allows reports whether one member may reach a service of another.
func (r *Rules) Allows(from, to identity.ID, s Service) bool {
	target := r.byID[to]
	return target != nil && r.decide(r.byID[from], place{member: target}, s).Allowed
}

// A place is one end of a flow: a member, or else an address in a subnet or on
// the internet.
type place struct {
	member   *Member
	addr     netip.Addr
	internet bool
}

// behind finds addr among the addresses that node answers for.
func (r *Rules) behind(node *Member, addr netip.Addr) (place, bool) {
	if m := r.byAddr[addr]; m != nil {
		return place{member: m}, m == node || m.Gateway == node.ID
	}
	return r.outside(addr, node.Routes, node.Exit)
}

// anywhere finds addr, whoever answers for it.
func (r *Rules) anywhere(addr netip.Addr) (place, bool) {
	if m := r.byAddr[addr]; m != nil {
		return place{member: m}, true
	}
	return r.outside(addr, r.subnets, true)
}

func (r *Rules) outside(addr netip.Addr, routes []netip.Prefix, exit bool) (place, bool) {
	switch {
	case within(r.session.Ranges, addr):
		return place{}, false
	case within(routes, addr):
		return place{addr: addr}, true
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

// decide finds the first rule that allows a flow. Only members open flows, so
// a nil from is refused.
func (r *Rules) decide(from *Member, to place, s Service) Verdict {
	if from == nil || r.policy == nil {
		return Verdict{Allowed: from != nil}
	}
	for i := range r.between(from, to) {
		rule := &r.policy.rules[i]
		if slices.ContainsFunc(rule.ports, func(ports portRange) bool { return ports.contains(s) }) {
			return Verdict{Allowed: true, Rule: i + 1, Line: rule.line}
		}
	}
	return Verdict{}
}

// between yields, in order, the rules that select both ends.
func (r *Rules) between(from *Member, to place) iter.Seq[int] {
	return func(yield func(int) bool) {
		var sources, targets ruleSet
		r.collect(&sources, r.policy.from, place{member: from})
		r.collect(&targets, r.policy.to, to)
		for i := range (len(r.policy.rules) + 63) / 64 {
			for both := sources[i] & targets[i]; both != 0; both &= both - 1 {
				if !yield(i*64 + bits.TrailingZeros64(both)) {
					return
				}
			}
		}
	}
}

// collect adds to set the rules of ix that select p.
func (r *Rules) collect(set *ruleSet, ix index, p place) {
	add := func(s selector) {
		set.add(ix[s])
		for _, group := range r.policy.groups[s] {
			set.add(ix[group])
		}
	}
	if p.member != nil {
		add(selector{kind: selectAll})
		for _, name := range r.names[p.member.ID] {
			add(selector{kind: selectName, name: name})
		}
		for _, tag := range p.member.Tags {
			add(selector{kind: selectTag, name: tag})
		}
		return
	}
	if p.internet {
		add(selector{kind: selectInternet})
	}
	for _, length := range r.policy.lengths {
		if network, err := p.addr.Prefix(length); err == nil {
			add(selector{kind: selectNetwork, network: network})
		}
	}
}
