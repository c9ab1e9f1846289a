package policy

import (
	"iter"
	"slices"
	"strings"
)

// maxPairs bounds the work of a policy's tests, and of a comparison, in pairs of cohorts.
const maxPairs = 2_000_000

// A cohort is members that the same selectors select, so that one can stand for all.
type cohort struct {
	members []*Member
	byUser  map[string][]*Member
}

func cohortOf(m *Member) *cohort {
	c := &cohort{byUser: map[string][]*Member{}}
	c.add(m)
	return c
}

func (c *cohort) add(m *Member) {
	c.members = append(c.members, m)
	if m.User != "" {
		c.byUser[m.User] = append(c.byUser[m.User], m)
	}
}

// cohorts groups the members by a key, in the order of their addresses.
func (r *Rules) cohorts(key func(*Member) string) (all []*cohort) {
	members, byKey := r.members(), map[string]*cohort{}
	for i := range members {
		m := &members[i]
		if k := key(m); byKey[k] != nil {
			byKey[k].add(m)
		} else {
			byKey[k] = cohortOf(m)
			all = append(all, byKey[k])
		}
	}
	return all
}

// profile spells the selectors of m that the policy mentions.
func (r *Rules) profile(m *Member) string {
	var spelt []string
	r.selectors(place{member: m}, func(s selector) {
		if r.policy.mentions[s] != 0 {
			spelt = append(spelt, s.String())
		}
	})
	slices.Sort(spelt)
	return strings.Join(slices.Compact(spelt), "\n")
}

// witnesses yields two machines of one user, and two that are not, as far as there are such.
// The rules treat every other pair from a to b as they do one of these.
func witnesses(a, b *cohort) iter.Seq2[*Member, *Member] {
	return func(yield func(from, to *Member) bool) {
		if from, to := strangers(a, b); from != nil && !yield(from, to) {
			return
		}
		if from, to := kin(a, b); from != nil {
			yield(from, to)
		}
	}
}

func strangers(a, b *cohort) (from, to *Member) {
	for _, from := range a.members {
		if len(b.byUser[from.User]) == len(b.members) {
			continue
		}
		for _, to := range b.members {
			if from.ID != to.ID && !sameUser(from, to) {
				return from, to
			}
		}
	}
	return nil, nil
}

func kin(a, b *cohort) (from, to *Member) {
	if len(b.members) < len(a.members) {
		to, from = kin(b, a)
		return from, to
	}
	for _, from := range a.members {
		for _, to := range b.byUser[from.User] {
			if from.ID != to.ID {
				return from, to
			}
		}
	}
	return nil, nil
}
