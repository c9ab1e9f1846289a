package policy

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"tunneld/identity"

	"tunneld/internal/base/spelling"
)

// CheckNames returns what makes the policy unfit for the session: names that
// stand for nobody, and members' addresses in the place of their names.
// gone says what became of a name that is no longer in use, or returns "".
func (r *Rules) CheckNames(gone func(name string) string) (problems Problems) {
	for name, line := range byLine(r.policy.Names()) {
		switch {
		case r.meansOwn(selector{kind: selectName, name: name}):
			if r.policy.selfAsName != 0 {
				problems.add(r.policy.selfAsName, `"self" means the sender's own machines, so it can stand only in "to"`)
			}
		case !r.awaits(name) && r.named(name) == nil && !problems.full():
			problems.add(line, "no member is named %q%s", name, cmp.Or(gone(name), r.lacksPrefix(name), spelling.Suggest(name, r.memberNames)))
		}
	}
	for s, line := range r.policy.mentions {
		if len(r.policy.to[s])+len(r.policy.from[s]) > 0 && r.amongMembers(s.network) {
			problems.add(line, "%s lies among the members' addresses, which can change hands; use names, groups or tags", s.network)
		}
	}
	r.checkApprovals(&problems)
	return problems.sorted()
}

// lacksPrefix returns a clause that offers the group or tag of this name, if any.
func (r *Rules) lacksPrefix(name string) string {
	switch {
	case r.policy.defined[name] != 0:
		return fmt.Sprintf("; did you mean %q?", "group:"+name)
	case slices.ContainsFunc(r.members(), func(m Member) bool { return slices.Contains(m.Tags, name) }):
		return fmt.Sprintf("; did you mean %q?", "tag:"+name)
	}
	return ""
}

// Warnings returns what selects nothing as yet, the rules that have ended, and the tests that
// cannot be judged.
func (r *Rules) Warnings() (warnings Problems) {
	tags, users, groups := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, m := range r.byID.All() {
		for _, tag := range m.Tags {
			tags[tag] = true
		}
		for _, group := range m.Groups {
			groups[group] = true
		}
		users[m.User] = true
	}
	delete(users, "")
	unused := func(kind selectorKind, used map[string]bool, format string) {
		for name, line := range byLine(r.policy.mentioned(kind)) {
			if !used[name] && !warnings.full() {
				warnings.add(line, format, name, spelling.Suggest(name, maps.Keys(used)))
			}
		}
	}
	unused(selectTag, tags, "no member has the tag %q yet%s")
	unused(selectUser, users, "no member belongs to %q yet%s")
	unused(selectSSO, groups, "nobody has signed in with the group %q yet%s")
	if len(r.own) > 0 && len(users) == 0 {
		warnings.add(r.policy.mentions[ownMachines], `no member has a user yet, so "self" selects nothing`)
	}
	r.policy.warnOfEnds(&warnings, time.Local)
	r.warnOfTests(&warnings)
	for s, line := range r.policy.mentions {
		if s.kind == selectNetwork && len(r.policy.to[s]) > 0 && !isPublic(s.network.Addr()) && !slices.ContainsFunc(r.subnets, s.network.Overlaps) {
			warnings.add(line, "no approved route leads to %s yet", s.network)
		} else if s.kind == selectNetwork && len(r.policy.from[s]) > 0 && !slices.ContainsFunc(r.sites, s.network.Overlaps) {
			warnings.add(line, "%s can open nothing until it is offered with --no-nat, and approved", s.network)
		}
	}
	return warnings.sorted()
}

// Novelty returns the line of something that the first release would not read as it is meant,
// and what that is. It reports false if there is no such thing.
func (r *Rules) Novelty() (Problem, bool) {
	for name, line := range byLine(r.policy.Names()) {
		if r.meansOwn(selector{kind: selectName, name: name}) {
			return Problem{line, name}, true
		} else if r.awaits(name) {
			return Problem{line, name + ", which has yet to join"}, true
		}
	}
	return r.policy.novel, r.policy.novel.Line != 0
}

// Explain judges a flow between ends that a user typed. Each is a member's
// present name or its address, or an address in a site; to may also be another
// address or "internet".
func (r *Rules) Explain(from, to string, s Service) (Verdict, error) {
	var ends [2]place
	for i, text := range []string{from, to} {
		end, err := parseSelector(text)
		if err != nil {
			return Verdict{}, err
		}
		if ends[i], err = r.target(end, r.called); err != nil {
			return Verdict{}, err
		}
	}
	if !ends[0].opens() {
		return Verdict{}, fmt.Errorf("%s is no member, and only members can open a flow, or subnets that are offered with --no-nat and approved", ends[0])
	}
	if r.bypasses(ends[0], ends[1]) {
		return Verdict{}, fmt.Errorf("no packet from %s to %s crosses the tunnel, so the policy has no say", ends[0], ends[1])
	}
	return r.decide(ends[0], ends[1], s), nil
}

// Ports returns what one member may reach of another, as rules spell it.
func (r *Rules) Ports(from, to identity.ID) (ports []string) {
	source, target := r.byID.Get(from), r.byID.Get(to)
	switch {
	case source == nil || target == nil:
		return nil
	case r.policy == nil:
		return []string{"*"}
	}
	for i := range r.between(place{member: source}, place{member: target}) {
		for _, p := range r.policy.rules[i].ports {
			if p.protocol == protoAny {
				return []string{"*"}
			}
			ports = append(ports, p.String())
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// target finds the one place that s stands for.
func (r *Rules) target(s selector, find func(name string) *Member) (place, error) {
	switch {
	case s.kind == selectInternet:
		return place{internet: true}, nil
	case s.kind == selectName:
		if m := find(s.name); m != nil {
			return place{member: m}, nil
		}
		return place{}, fmt.Errorf("no member is named %q%s", s.name, spelling.Suggest(s.name, r.memberNames))
	case !s.network.IsSingleIP():
		return place{}, fmt.Errorf(`name one member, one address or %q, not a group, tag, user or network`, "internet")
	}
	if p, ok := r.anywhere(s.network.Addr()); ok {
		return p, nil
	}
	if within(r.session.Ranges, s.network.Addr()) {
		return place{}, fmt.Errorf("no member has the address %s", s.network.Addr())
	}
	return place{addr: s.network.Addr()}, nil // as it will be once a route leads there
}

func (p place) String() string {
	switch {
	case p.member != nil:
		return p.member.Name
	case p.hostBits > 0:
		return p.network().String()
	case p.addr.IsValid():
		return p.addr.String()
	}
	return "the internet"
}

// named returns the member that the policy means by a name.
func (r *Rules) named(name string) *Member {
	if !r.awaits(name) {
		return r.byID.Get(r.session.Names[name])
	}
	if m := r.called(name); m != nil && m.NameGiven {
		return m
	}
	return nil
}

// called returns the member that has a name now.
func (r *Rules) called(name string) *Member {
	for _, m := range r.byID.All() {
		if m.Name == name {
			return m
		}
	}
	return nil
}

// members returns them all, by rising address.
func (r *Rules) members() (all []Member) {
	for _, m := range r.byID.All() {
		all = append(all, *m)
	}
	slices.SortFunc(all, func(a, b Member) int { return a.IPv4.Compare(b.IPv4) })
	return all
}

func (r *Rules) memberNames(yield func(string) bool) {
	for _, m := range r.members() {
		if !yield(m.Name) {
			return
		}
	}
}

// byLine yields names in the order of their lines.
func byLine(lines map[string]int) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		order := func(a, b string) int { return cmp.Or(lines[a]-lines[b], cmp.Compare(a, b)) }
		for _, name := range slices.SortedFunc(maps.Keys(lines), order) {
			if !yield(name, lines[name]) {
				return
			}
		}
	}
}
