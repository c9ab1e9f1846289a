package policy

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A span is services in a row, by their ordinal, that a rule allows before some time.
type span struct {
	first, last int
	until       time.Time
}

// forever is the until of a rule that has none.
var forever = time.Unix(math.MaxInt64/2, 0)

// ordered has every service. protoAny stands for the protocols that only "*" allows.
var ordered = []portRange{
	{protoTCP, 1, math.MaxUint16}, {protoUDP, 1, math.MaxUint16}, {protocol: protoICMP}, {protocol: protoFiles}, {protocol: protoAny}, {protocol: protoConsole},
}

// ordinals numbers the ends of r among all services.
func (r portRange) ordinals() (first, last int) {
	base := slices.IndexFunc(ordered, func(o portRange) bool { return o.protocol == r.protocol }) << 16
	if r.protocol == protoAny {
		return 0, base
	}
	return base + int(r.first), base + int(r.last)
}

// access returns all that from may reach of to. A network that a rule names counts even
// before it is a site.
func (r *Rules) access(from, to place) (spans []span) {
	if r.policy == openPolicy && !from.opens() {
		return nil
	}
	for i := range r.between(from, to) {
		rule := &r.policy.rules[i]
		for _, ports := range rule.ports {
			first, last := ports.ordinals()
			spans = append(spans, span{first, last, cmp.Or(rule.until, forever)})
		}
	}
	return spans
}

// lasts returns when access to a service ends, which is zero if there is none.
func lasts(spans []span, service int) (until time.Time) {
	for _, s := range spans {
		if s.first <= service && service <= s.last && s.until.After(until) {
			until = s.until
		}
	}
	return until
}

// compareAccess returns changes that lack their ends.
func compareAccess(before, after []span) (changes []Change) {
	if slices.Equal(before, after) {
		return nil
	}
	var edges []int
	for _, s := range slices.Concat(before, after) {
		edges = append(edges, s.first, s.last+1)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	var spans [][]span // of each change
	for i, first := range edges[:len(edges)-1] {
		was, is := lasts(before, first), lasts(after, first)
		if was.Equal(is) {
			continue
		}
		c := Change{Added: is.After(was)}
		if is != forever {
			c.Date = is
		}
		n := slices.IndexFunc(changes, func(o Change) bool { return o.Added == c.Added && o.Date.Equal(c.Date) })
		if n < 0 {
			n, changes, spans = len(changes), append(changes, c), append(spans, nil)
		}
		if last := len(spans[n]) - 1; last >= 0 && spans[n][last].last == first-1 {
			spans[n][last].last = edges[i+1] - 1
		} else {
			spans[n] = append(spans[n], span{first: first, last: edges[i+1] - 1})
		}
	}
	for i := range changes {
		changes[i].Ports = spellSpans(spans[i])
	}
	return changes
}

func spellSpans(spans []span) (texts []string) {
	_, rest := portRange{protocol: protoAny}.ordinals()
	if spans[0].first == 0 && spans[0].last == rest {
		texts, spans = []string{"*"}, spans[1:]
	}
	for _, s := range spans {
		for _, kind := range ordered {
			first, last := kind.ordinals()
			switch first, last = max(first, s.first), min(last, s.last); {
			case first > last:
			case kind.protocol != protoAny:
				texts = append(texts, portRange{kind.protocol, uint16(first), uint16(last)}.String())
			case last == rest:
				texts = append(texts, "other")
			}
		}
	}
	return texts
}
