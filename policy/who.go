package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A Grant is what one rule lets one member reach of some place.
type Grant struct {
	Name string `json:"name"`
	User string `json:"user,omitempty"`
	// Rule and Line are as in a [Verdict].
	Rule  int       `json:"rule,omitempty"`
	Line  int       `json:"line,omitempty"`
	Ports []string  `json:"ports"` // all of the rule's
	Until time.Time `json:"until,omitzero"`
}

// Who lists, by name, every other member that may reach a place, once for each rule that
// lets it. to is as for [Rules.Explain], and the zero Service stands for any.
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
	for _, m := range r.byID.All() {
		if m == target.member {
			continue
		}
		for i := range r.between(m, target) {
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
			g := Grant{Name: m.Name, User: m.User, Ports: spelt[i], Until: rule.until}
			if r.policy != openPolicy {
				g.Rule, g.Line = i+1, rule.line
			}
			grants = append(grants, g)
		}
	}
	slices.SortFunc(grants, func(a, b Grant) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Rule-b.Rule) })
	return grants, nil
}

// maxListed bounds the grants of Who, and the names in the changes of Diff.
const maxListed = 200_000

var errTooManyGrants = fmt.Errorf("the answer has more than %d lines; name a port", maxListed)

// openPolicy allows what is allowed with no policy.
var openPolicy, _ = Parse(`allow = [{from = "*", to = ["*", "internet", "0.0.0.0/0", "::/0"], ports = "*"}]`)

// spelledOut returns rules that allow the same, and have a policy.
func (r *Rules) spelledOut() *Rules {
	open := *r
	open.policy = cmp.Or(r.policy, openPolicy)
	return &open
}

func spell(ports []portRange) (texts []string) {
	for _, p := range ports {
		texts = append(texts, p.String())
	}
	return texts
}
