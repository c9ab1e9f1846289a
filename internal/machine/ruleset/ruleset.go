// Package ruleset reads the firewall rules of other programs, from nftables and
// from iptables-legacy, and works out what they do to a new connection. It knows
// only the common conditions, and gives a rule with any other the benefit of the
// doubt.
package ruleset

import (
	"slices"
	"strings"
)

// A Family is the packets that a table sees, by nft's word for them.
type Family string

// The families.
const (
	IPv4 Family = "ip"
	IPv6 Family = "ip6"
	Both Family = "inet"
)

// A Hook is where packets enter a chain.
type Hook int

// The hooks.
const (
	NoHook Hook = iota // they come only from other chains
	Input
	Forward
	OtherHook
)

// A Table is a set of chains that can jump to each other.
type Table struct {
	Family Family
	Name   string
	Legacy bool // it is iptables-legacy's
	Chains []*Chain
}

// Chain returns nil if t has none of that name.
func (t *Table) Chain(name string) *Chain {
	if i := slices.IndexFunc(t.Chains, func(c *Chain) bool { return c.Name == name }); i >= 0 {
		return t.Chains[i]
	}
	return nil
}

// A Chain is a list of rules.
type Chain struct {
	Name  string
	Hook  Hook
	drops bool          // its policy
	rules func() []rule // read when needed: Kubernetes has thousands of chains
}

// A Packet opens a connection from anywhere on the internet.
type Packet struct {
	Interface string
	Outgoing  string // the interface by which it is forwarded, if it is
	Protocol  uint8
	Port      uint16
}

// sourcePort is that of every Packet: one that a NAT might choose, and rules seldom name.
const sourcePort = 49157

// A match is whether a condition holds.
type match int

const (
	no match = iota
	maybe
	yes
)

func matchIf(holds bool) match {
	if holds {
		return yes
	}
	return no
}

type condition func(Packet) match

func always(m match) condition { return func(Packet) match { return m } }

func (c condition) negatedIf(negated bool) condition {
	if !negated {
		return c
	}
	return func(p Packet) match { return yes - c(p) }
}

func portIn(low, high uint16) condition {
	return func(p Packet) match { return matchIf(low <= p.Port && p.Port <= high) }
}

// leavesBy takes a pattern as requireInterface does.
func leavesBy(pattern string) condition {
	return func(p Packet) match { return matchIf(strings.HasPrefix(p.Outgoing+"\x00", pattern)) }
}

func anyOf(conditions []condition) condition {
	return func(p Packet) (best match) {
		for _, c := range conditions {
			best = max(best, c(p))
		}
		return best
	}
}

type action int

const (
	proceed action = iota
	accept
	drop
	leave // the chain
	jump
	goTo
)

type rule struct {
	conditions []condition
	from       []condition // those of the conditions that name an input interface
	action     action
	target     string
}

// unreadable stands for rules of which nothing is known.
var unreadable = rule{conditions: []condition{always(maybe)}, action: accept}

func (r *rule) require(c condition) { r.conditions = append(r.conditions, c) }

// requireInterface takes a name that ends in a NUL, or the start of a name.
func (r *rule) requireInterface(pattern string, negated bool) {
	c := condition(func(p Packet) match { return matchIf(strings.HasPrefix(p.Interface+"\x00", pattern)) })
	r.require(c.negatedIf(negated))
	if !negated {
		r.from = append(r.from, c)
	}
}

func (r rule) matches(p Packet) match {
	m := yes
	for _, c := range r.conditions {
		m = min(m, c(p))
	}
	return m
}

// DeniesByDefault reports whether c's policy, or its last rule, drops everything.
func (c *Chain) DeniesByDefault() bool {
	if c.drops {
		return true
	}
	rules := c.rules()
	return len(rules) > 0 && rules[len(rules)-1].action == drop && len(rules[len(rules)-1].conditions) == 0
}

// Excepts reports whether c has a rule that treats packets from iface apart.
func (c *Chain) Excepts(iface string) bool {
	return slices.ContainsFunc(c.rules(), func(r rule) bool { return anyOf(r.from)(Packet{Interface: iface}) == yes })
}

// Drops reports whether p is sure to be dropped once it enters base.
func (t *Table) Drops(base *Chain, p Packet) bool {
	f := walk{t, p, make(map[*Chain]outcome)}.through(base)
	return !f.accepted && (!f.returned || base.drops)
}

// An outcome is what may become of a packet in a chain, other than being dropped.
type outcome struct{ accepted, returned bool }

type walk struct {
	table  *Table
	packet Packet
	known  map[*Chain]outcome
}

func (w walk) through(c *Chain) (f outcome) {
	if c == nil { // a target that decides nothing, such as LOG
		return outcome{returned: true}
	}
	if f, ok := w.known[c]; ok {
		return f
	}
	w.known[c] = outcome{returned: true} // ends a loop
	defer func() { w.known[c] = f }()
	for _, r := range c.rules() {
		m := r.matches(w.packet)
		if m == no || r.action == proceed {
			continue
		}
		next := outcome{accepted: r.action == accept, returned: r.action == leave}
		if r.action == jump || r.action == goTo {
			next = w.through(w.table.Chain(r.target))
		}
		goesOn := r.action == jump && next.returned
		f = outcome{f.accepted || next.accepted, f.returned || next.returned && !goesOn}
		if m == yes && !goesOn {
			return f
		}
	}
	return outcome{f.accepted, true}
}
