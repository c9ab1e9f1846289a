package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// A Change is access that each one in From gains or loses to each place in To.
type Change struct {
	Added bool     `json:"added"` // or else taken away
	From  []string `json:"from"`  // names or networks
	To    []string `json:"to"`    // names, networks or "internet"
	Ports []string `json:"ports"`
	// SameUser narrows it to the pairs of machines that have one user, and OtherUser to the rest.
	SameUser  bool `json:"same_user,omitempty"`
	OtherUser bool `json:"other_user,omitempty"`
	// Date is when added access ends, or when a loss begins. It is zero for never, or at once.
	Date time.Time `json:"date,omitzero"`
}

var errTooDifferent = fmt.Errorf("the policies differ too widely to list, in more than %d pairs of machines or %d names; compare a part of the change at a time", maxPairs, maxListed)

// Diff returns the access that next, which is for the same members, adds and takes away. A
// network stands for those of its addresses that lie in no smaller one of either policy.
func (r *Rules) Diff(next *Rules) ([]Change, error) {
	d := differ{before: r.spelledOut(), after: next.spelledOut(), index: map[string]*Change{}}
	ends := d.ends()
	sources := slices.DeleteFunc(slices.Clone(ends), func(e *end) bool { return !e.sends })
	pairs := 0
	for _, from := range sources {
		for _, to := range ends {
			if to.onlySends || !from.moved && !to.moved && (!from.source || !to.target) {
				continue
			}
			if pairs++; pairs > maxPairs || d.listed > maxListed {
				return nil, errTooDifferent
			}
			d.compare(from, to)
		}
		clear(d.index)
	}
	return d.merged(), nil
}

type differ struct {
	before, after *Rules
	changes       []*Change
	index         map[string]*Change // of those from one cohort, by their terms
	listed        int
}

// An end is members that each policy treats alike, or else a network or the internet.
type end struct {
	*cohort
	names     []string
	place     place
	sends     bool // it can stand in a Change's From
	onlySends bool
	// moved says that the policies select it differently. source and target say that it
	// stands in a rule that only one of them has.
	moved, source, target bool
}

func (d *differ) ends() (ends []*end) {
	for _, c := range d.after.cohorts(func(m *Member) string { return d.before.profile(m) + "\n\n" + d.after.profile(m) }) {
		m := c.members[0]
		e := &end{cohort: c, place: place{member: m}, sends: true, moved: d.before.profile(m) != d.after.profile(m)}
		for _, m := range c.members {
			e.names = append(e.names, m.Name)
		}
		ends = append(ends, e)
	}
	ends = append(append(ends, d.networks()...), &end{names: []string{"internet"}, place: place{internet: true}})
	mark(ends, d.before, d.after)
	mark(ends, d.after, d.before)
	return ends
}

// networks returns the subnets, and the networks of either policy.
func (d *differ) networks() (ends []*end) {
	sources, targets := map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	var all []netip.Prefix
	note := func(set map[netip.Prefix]bool, networks []netip.Prefix) {
		for _, n := range networks {
			set[n], all = true, append(all, n)
		}
	}
	note(targets, d.after.subnets)
	for _, r := range []*Rules{d.before, d.after} {
		if r.policy != openPolicy {
			note(sources, r.policy.sources)
			note(targets, r.policy.networks)
		}
	}
	slices.SortFunc(all, netip.Prefix.Compare)
	for _, n := range slices.Compact(all) {
		p := placeOf(n)
		p.internet, p.site = d.after.leavesByExit(n), d.after.inSite(p, d.after.sites)
		sends := sources[n] || slices.Contains(d.after.sites, n)
		ends = append(ends, &end{names: []string{n.String()}, place: p, sends: sends, onlySends: !targets[n]})
	}
	return ends
}

// mark notes the ends of the rules that r has and other lacks.
func mark(ends []*end, r, other *Rules) {
	spell := func(r *Rules, rule rule) string {
		return fmt.Sprintf("%q %q %v %v %v", rule.from, rule.to, rule.ports, rule.until, len(r.own) > 0 && slices.Contains(rule.to, ownMachines))
	}
	common := map[string]bool{}
	for _, rule := range other.policy.rules {
		common[spell(other, rule)] = true
	}
	sources, targets := map[selector]bool{}, map[selector]bool{}
	for _, rule := range r.policy.rules {
		if !common[spell(r, rule)] {
			for _, s := range rule.from {
				sources[s] = true
			}
			for _, s := range rule.to {
				targets[s] = true
			}
		}
	}
	for _, e := range ends {
		r.selectors(e.place, func(s selector) { e.source, e.target = e.source || sources[s], e.target || targets[s] })
		e.target = e.target || e.cohort != nil && targets[ownMachines]
	}
}

func (d *differ) compare(from, to *end) {
	between := func(a, b place) []Change { return compareAccess(d.before.access(a, b), d.after.access(a, b)) }
	if from.cohort == nil || to.cohort == nil {
		if changes := between(from.place, to.place); changes != nil && !d.after.bypasses(from.place, to.place) {
			d.add(from.names, to.names, changes)
		}
		return
	}
	var same, other []Change
	a, b := kin(from.cohort, to.cohort)
	if a != nil {
		same = between(place{member: a}, place{member: b})
	}
	x, y := strangers(from.cohort, to.cohort)
	if x != nil {
		other = between(place{member: x}, place{member: y})
	}
	if a == nil || x == nil {
		d.add(from.names, to.names, append(same, other...))
		return
	}
	for _, c := range same {
		i := slices.IndexFunc(other, func(o Change) bool { return o.terms() == c.terms() })
		if c.SameUser = i < 0; i >= 0 {
			other = slices.Delete(other, i, i+1)
		}
		d.add(from.names, to.names, []Change{c})
	}
	for i := range other {
		other[i].OtherUser = true
	}
	d.add(from.names, to.names, other)
}

func (c Change) terms() string {
	return fmt.Sprint(c.Added, c.Ports, c.SameUser, c.OtherUser, c.Date)
}

func (d *differ) add(from, to []string, changes []Change) {
	for _, c := range changes {
		terms := c.terms()
		if d.index[terms] == nil {
			c.From = from
			d.index[terms], d.changes, d.listed = &c, append(d.changes, &c), d.listed+len(from)
		}
		d.index[terms].To, d.listed = append(d.index[terms].To, to...), d.listed+len(to)
	}
}

// merged joins the changes that differ only in From, and puts the gains first.
func (d *differ) merged() (changes []Change) {
	// A lone member's way to itself means nothing, so it may be added to make a line like another.
	padded := func(c *Change) []string {
		if len(c.From) > 1 || strings.Contains(c.From[0], "/") || c.SameUser || c.OtherUser {
			return c.To
		}
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.From, c.To))))
	}
	alike, position := map[string]int{}, map[string]int{}
	for _, c := range d.changes {
		slices.Sort(c.To)
		alike[fmt.Sprint(c.terms(), padded(c))]++
	}
	for _, c := range d.changes {
		if to := padded(c); alike[fmt.Sprint(c.terms(), to)] > 1 {
			c.To = to
		}
		key := fmt.Sprint(c.terms(), c.To)
		if i, ok := position[key]; ok {
			changes[i].From = append(changes[i].From, c.From...)
			continue
		}
		c.From, position[key] = slices.Clone(c.From), len(changes)
		changes = append(changes, *c)
	}
	for _, c := range changes {
		slices.Sort(c.From)
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		if a.Added == b.Added {
			return cmp.Or(slices.Compare(a.From, b.From), slices.Compare(a.To, b.To))
		} else if a.Added {
			return -1
		}
		return 1
	})
	return changes
}
