// Package rulebook reads a roster's policy against its members, for those who ask of it
// more than what may pass: who may have a path to whom, and what a change would break.
package rulebook

import (
	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// Session returns r's members, for a policy whose names are bound like this.
func Session(r *roster.Roster, names map[string]identity.ID) policy.Session {
	return Under(r, roster.Policy{Names: names, Approvals: r.Policy().Approvals})
}

// Under returns r's members as they would be if p were set.
func Under(r *roster.Roster, p roster.Policy) policy.Session {
	s := policy.Session{Ranges: r.Ranges(), Members: make([]policy.Member, 0, r.Len()), Names: p.Names}
	for m := range r.Members() {
		s.Members = append(s.Members, routing(r, m, p.Approvals.Routes(m)))
	}
	return s
}

// Member returns one of r's members as a policy sees it.
func Member(r *roster.Roster, m roster.Member) policy.Member { return routing(r, m, r.Routes(m)) }

// routing is Member, for one that routes these.
func routing(r *roster.Roster, m roster.Member, routes roster.Routes) policy.Member {
	member := policy.Member{
		ID: m.ID, Name: m.Name, IPv4: m.IPv4, IPv6: m.IPv6, Tags: m.Tags, Routes: routes.Prefixes, Sites: routes.NoNAT, Exit: routes.Exit,
		User: m.Person.User, Groups: m.Person.Groups, NameGiven: r.Awaited(m),
	}
	if m.Guest != nil {
		member.Gateway = m.Guest.Gateway
	}
	return member
}

// A book is the rules of one roster. It has none if its reader has no use for that policy.
type book struct {
	roster *roster.Roster
	policy *policy.Policy
	rules  *policy.Rules
}

// at returns the book of another roster. Unless the policy is new, that costs what has changed.
func (b book) at(r *roster.Roster, useful func(*policy.Policy) bool) book {
	stored, last := r.Policy(), b.roster
	b.roster = r
	if last == nil || stored.Source != last.Policy().Source {
		p, problems := policy.Parse(stored.Source)
		if !useful(p) {
			return book{roster: r}
		} else if len(problems) > 0 {
			p = new(policy.Policy) // as every node takes it
		}
		b.policy, b.rules = p, nil
	}
	switch {
	case b.policy == nil || last == r:
	case b.rules == nil || !stored.Same(last.Policy()):
		b.rules = policy.Compile(b.policy, Session(r, stored.Names))
	default:
		d := r.Diff(last)
		var changed []policy.Member
		for _, c := range d.Members {
			if c.Is != nil {
				changed = append(changed, Member(r, *c.Is))
			}
		}
		b.rules = b.rules.With(changed, d.Removed())
	}
	return b
}
