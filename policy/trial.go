package policy

import (
	"fmt"
	"iter"
	"net/netip"

	"tunneld/identity"
)

// RunTests returns the policy's tests that fail.
func (r *Rules) RunTests() (problems Problems) {
	tr := trial{Rules: r}
	for _, t := range r.policy.tests {
		failure, firm := tr.run(t)
		if tr.pairs > maxPairs {
			problems.add(t.line, "by here the tests span more than %d pairs of machines that the policy tells apart; narrow them, or use tags in place of names", maxPairs)
			break
		}
		if failure != "" && firm {
			problems.add(t.line, "the test fails: %s", failure)
		}
	}
	return problems
}

func (r *Rules) warnOfTests(warnings *Problems) {
	tr := trial{Rules: r}
	for _, t := range r.policy.tests {
		if !t.allow || warnings.full() || tr.real(t.from) && tr.real(t.to) {
			continue
		}
		if failure, _ := tr.run(t); failure != "" && tr.pairs <= maxPairs {
			warnings.add(t.line, "the test has no machine to try yet, and as things stand %s", failure)
		}
	}
}

// Breaks returns the tests that would newly fail between m and others, if m joined or became
// like this. Those with always = true come apart from the rest.
func (r *Rules) Breaks(m Member) (always, others Problems) {
	if r.policy == nil || len(r.policy.tests) == 0 {
		return nil, nil
	}
	tr := trial{Rules: r.With([]Member{m}, nil), found: map[selector][]*Member{}}
	was, is := r.byID.Get(m.ID), tr.byID.Get(m.ID)
	failedBefore := func(t test, from, to place) bool {
		if from.member != nil && from.member.ID == m.ID {
			from.member = was
		}
		if to.member != nil && to.member.ID == m.ID {
			to.member = was
		}
		return was != nil && r.covers(t, from, to) && r.failure(t, from, to) != ""
	}
	for _, t := range r.policy.tests {
		list := &others
		if t.always {
			list = &always
		}
		for from, to := range tr.flowsOf(t, is) {
			if failure := tr.failure(t, from, to); failure != "" && !failedBefore(t, from, to) {
				list.add(t.line, "the test fails: %s", failure)
				break
			}
		}
	}
	return always, others
}

// A trial runs tests.
type trial struct {
	*Rules
	census map[selector][]*cohort // made when a test first needs it
	found  map[selector][]*Member
	pairs  int // of cohorts, so far
}

// run says why a test fails. A machine that is yet to come may get more than its stand-in
// does, so a stand-in's failure to get through is not firm.
func (tr *trial) run(t test) (failure string, firm bool) {
	if outside(t.from) && tr.amongMembers(t.from.network) {
		return fmt.Sprintf("%s lies among the members' addresses; use a name, group or tag", t.from), true
	}
	for i, end := range []selector{t.from, t.to} {
		if end.kind == selectNetwork && i > 0 || end.kind == selectName && !tr.awaits(end.name) && !tr.meansOwn(end) {
			if _, err := tr.target(end, tr.named); err != nil {
				return err.Error(), true
			}
		}
	}
	sources, targets := tr.orStandIn(t.from, 1), tr.orStandIn(t.to, 2)
	if tr.pairs += (len(sources) + len(tr.parts(t.from))) * max(1, len(targets)); tr.pairs > maxPairs {
		return "", false
	}
	for from, to := range tr.flows(t, sources, targets) {
		if failure := tr.failure(t, from, to); failure != "" {
			return failure, !t.allow || tr.real(t.from) && tr.real(t.to)
		}
	}
	return "", true
}

// real reports whether s selects anything that exists.
func (tr *trial) real(s selector) bool { return outside(s) || len(tr.selected(s)) > 0 }

func outside(s selector) bool { return s.kind == selectNetwork || s.kind == selectInternet }

// selected returns the members that s can stand for.
func (tr *trial) selected(s selector) []*cohort {
	switch {
	case outside(s):
		return nil
	case tr.meansOwn(s):
		s = selector{kind: selectAll}
	case s.kind == selectName && !tr.awaits(s.name):
		if m := tr.named(s.name); m != nil {
			return []*cohort{cohortOf(m)}
		}
		return nil
	}
	if tr.census == nil {
		tr.census = map[selector][]*cohort{}
		for _, c := range tr.cohorts(tr.profile) {
			tr.selectors(place{member: c.members[0]}, func(s selector) {
				if known := tr.census[s]; len(known) == 0 || known[len(known)-1] != c {
					tr.census[s] = append(known, c)
				}
			})
		}
	}
	return tr.census[s]
}

// orStandIn is selected, or else a machine that has only what s names.
func (tr *trial) orStandIn(s selector, id byte) []*cohort {
	if tr.real(s) {
		return tr.selected(s)
	}
	m := &Member{ID: identity.ID{id, 0xff}, Name: s.String()}
	switch s.kind {
	case selectName:
		m.NameGiven = true
	case selectTag:
		m.Tags = []string{s.name}
	case selectUser:
		m.User = s.name
	case selectSSO:
		m.Groups = []string{s.name}
	default:
		return nil
	}
	return []*cohort{cohortOf(m)}
}

// flows yields enough of a test's flows among some members to stand for all of them.
func (tr *trial) flows(t test, sources, targets []*cohort) iter.Seq2[place, place] {
	if outside(t.from) {
		return tr.flowsFromNetwork(t, targets)
	}
	return func(yield func(from, to place) bool) {
		own := tr.meansOwn(t.to)
		for _, a := range sources {
			if outside(t.to) {
				if to, err := tr.target(t.to, nil); err == nil && !yield(place{member: a.members[0]}, to) {
					return
				}
			}
			for _, b := range targets {
				if t.from.kind == selectName && t.to.kind == selectName && !own { // even from a member to itself
					yield(place{member: a.members[0]}, place{member: b.members[0]})
					return
				}
				for from, to := range witnesses(a, b) {
					if (!own || sameUser(from, to)) && !yield(place{member: from}, place{member: to}) {
						return
					}
				}
			}
		}
	}
}

// flowsFromNetwork is flows for a test whose from is a network.
func (tr *trial) flowsFromNetwork(t test, targets []*cohort) iter.Seq2[place, place] {
	var places []place
	for _, c := range targets {
		places = append(places, place{member: c.members[0]})
	}
	if outside(t.to) {
		if to, err := tr.target(t.to, nil); err == nil {
			places = append(places, to)
		}
	}
	return func(yield func(from, to place) bool) {
		for _, from := range tr.parts(t.from) {
			for _, to := range places {
				if !yield(from, to) {
					return
				}
			}
		}
	}
}

// parts returns enough places to stand for all of s, if it is a network. They are taken
// for a site's, so that a test means the same before the network is offered.
func (r *Rules) parts(s selector) (parts []place) {
	if s.kind != selectNetwork {
		return nil
	}
	for _, n := range append([]netip.Prefix{s.network}, r.policy.sources...) {
		if p := placeOf(n); holds(s.network, n) {
			p.site = true
			parts = append(parts, p)
		}
	}
	return parts
}

// flowsOf yields the flows of a test that have m at one end.
func (tr *trial) flowsOf(t test, m *Member) iter.Seq2[place, place] {
	return func(yield func(from, to place) bool) {
		var sources, targets []*Member
		fixed, err := place{}, error(nil)
		if outside(t.to) {
			if fixed, err = tr.target(t.to, nil); err != nil {
				return
			}
		}
		own := tr.meansOwn(t.to)
		if own || fixed.member == m || tr.selects(t.to, m) {
			sources = tr.each(t.from)
			for _, from := range tr.parts(t.from) {
				if !yield(from, place{member: m}) {
					return
				}
			}
		}
		switch {
		case !tr.selects(t.from, m):
		case own:
			targets = tr.each(selector{kind: selectUser, name: m.User})
		case !outside(t.to):
			targets = tr.each(t.to)
		case !yield(place{member: m}, fixed):
			return
		}
		for _, from := range sources {
			if from != m && (!own || sameUser(from, m)) && !yield(place{member: from}, place{member: m}) {
				return
			}
		}
		for _, to := range targets {
			if to != m && !yield(place{member: m}, place{member: to}) {
				return
			}
		}
	}
}

// each returns the members that s selects. For one member's flows, cohorts would cost more than they save.
func (tr *trial) each(s selector) (members []*Member) {
	if s.kind == selectName {
		if m := tr.named(s.name); m != nil {
			members = append(members, m)
		}
		return members
	}
	members, known := tr.found[s]
	if !known {
		for _, m := range tr.byID.All() {
			if tr.selects(s, m) {
				members = append(members, m)
			}
		}
		tr.found[s] = members
	}
	return members
}

func (r *Rules) selects(s selector, m *Member) (found bool) {
	r.selectors(place{member: m}, func(other selector) { found = found || other == s })
	return found
}

// covers reports whether a test is about a flow.
func (r *Rules) covers(t test, from, to place) bool {
	if !outside(t.from) && !r.selects(t.from, from.member) {
		return false
	}
	if r.meansOwn(t.to) {
		return sameUser(from.member, to.member)
	}
	return outside(t.to) || r.selects(t.to, to.member)
}

// failure says how a flow goes against a test, or returns "".
func (r *Rules) failure(t test, from, to place) string {
	switch v := r.decide(from, to, t.service); {
	case v.Allowed == t.allow:
		return ""
	case v.Allowed:
		return fmt.Sprintf("rule %d, on line %d, lets %s reach %s on %s", v.Rule, v.Line, from, to, t.service)
	}
	return fmt.Sprintf("no rule lets %s reach %s on %s", from, to, t.service)
}
