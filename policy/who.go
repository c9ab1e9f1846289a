package policy

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"
)

// A Grant is what one rule lets one member, or network, reach of some place.
type Grant struct {
	Name string `json:"name"` // or a network or an address in a site
	User string `json:"user,omitempty"`
	// Rule and Line are as in a [Verdict].
	Rule  int       `json:"rule,omitempty"`
	Line  int       `json:"line,omitempty"`
	Ports []string  `json:"ports"` // all of the rule's
	Until time.Time `json:"until,omitzero"`
}

// Who lists, by name, every other member and site that may reach a place, once for each rule
// that lets it. to is as for [Rules.Explain], and the zero Service stands for any.
func (r *Rules) Who(to string, s Service) (grants []Grant, err error) {
	end, err := parseSelector(to)
	if err != nil {
		return nil, err
	}
	target, err := r.target(end, r.called)
	if err != nil {
		return nil, err
	}
	r = r.spelledOut()
	spelt := map[int][]string{}
	for from, i := range r.reachers(target) {
		rule := &r.policy.rules[i]
		if s != (Service{}) && !rule.allows(s) {
			continue
		}
		if spelt[i] == nil {
			spelt[i] = spell(rule.ports)
		}
		if len(grants) == maxListed {
			return nil, errTooManyGrants
		}
		g := Grant{Name: from.String(), Ports: spelt[i], Until: rule.until}
		if from.member != nil {
			g.User = from.member.User
		}
		if r.policy != openPolicy {
			g.Rule, g.Line = i+1, rule.line
		}
		grants = append(grants, g)
	}
	slices.SortFunc(grants, func(a, b Grant) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Rule-b.Rule) })
	return slices.CompactFunc(grants, func(a, b Grant) bool { return a.Name == b.Name && a.Rule == b.Rule }), nil
}

// reachers yields the members, and the parts of sites, that a rule leads to target, with that rule.
func (r *Rules) reachers(target place) iter.Seq2[place, int] {
	return func(yield func(place, int) bool) {
		for _, m := range r.byID.All() {
			for i := range r.between(place{member: m}, target) {
				if m != target.member && !yield(place{member: m}, i) {
					return
				}
			}
		}
		var targets ruleSet
		r.collect(&targets, r.policy.to, target)
		going := true
		for _, source := range r.policy.sources {
			var sources ruleSet
			sources.add(r.policy.from[selector{kind: selectNetwork, network: source}])
			for _, from := range r.sitesIn(source) {
				if going && !r.bypasses(from, target) {
					r.shared(&sources, &targets, func(i int) bool {
						going = yield(from, i)
						return going
					})
				}
			}
		}
	}
}

// maxListed bounds the grants of Who, and the names in the changes of Diff.
const maxListed = 200_000

var errTooManyGrants = fmt.Errorf("the answer has more than %d lines; name a port", maxListed)

// openPolicy allows what is allowed with no policy.
var openPolicy, _ = Parse(`allow = [{from = ["*", "0.0.0.0/0", "::/0"], to = ["*", "internet", "0.0.0.0/0", "::/0"], ports = "*"}]`)

// spelledOut returns rules that allow the same, and have a policy.
func (r *Rules) spelledOut() *Rules {
	open := *r
	open.policy = cmp.Or(r.policy, openPolicy)
	return &open
}

func spell[T fmt.Stringer](items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}
