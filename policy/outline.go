package policy

import "time"

// An Outline is a rule, spelled as in a policy.
type Outline struct {
	Line  int       `json:"line"`
	From  []string  `json:"from"`
	To    []string  `json:"to"`
	Ports []string  `json:"ports"`
	Until time.Time `json:"until,omitzero"`
}

// Outline returns the rules in order.
func (p *Policy) Outline() (rules []Outline) {
	for _, r := range p.rules {
		rules = append(rules, Outline{r.line, spell(r.from), spell(r.to), spell(r.ports), r.until})
	}
	return rules
}
