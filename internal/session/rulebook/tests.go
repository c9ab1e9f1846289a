package rulebook

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// ErrAlways refuses a change that would make a test with always = true fail.
var ErrAlways = errors.New("the policy forbids that by a test with always = true")

// Tests holds changes of members to the tests of the roster's policy. The zero Tests is ready,
// and is safe for concurrent use.
type Tests struct {
	mu   sync.Mutex
	book book
}

// rules returns nil if r's policy has no tests.
func (t *Tests) rules(r *roster.Roster) *policy.Rules {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.book = t.book.at(r, func(p *policy.Policy) bool {
		_, tests := p.Size()
		return tests > 0
	})
	return t.book.rules
}

// Failing returns the tests that fail in r.
func (t *Tests) Failing(r *roster.Roster) policy.Problems {
	if rules := t.rules(r); rules != nil {
		return rules.RunTests()
	}
	return nil
}

// Vet returns a sentence for each test that would newly fail if m joined r, or became like
// this. If one of them must always hold, it returns ErrAlways.
func (t *Tests) Vet(r *roster.Roster, m policy.Member) (notices []string, err error) {
	rules := t.rules(r)
	if rules == nil {
		return nil, nil
	}
	always, others := rules.Breaks(m)
	if len(always) > 0 {
		return nil, fmt.Errorf("%w (%s). Nothing was changed; see `tunneld policy show`", ErrAlways, always[0])
	}
	for _, problem := range others {
		notices = append(notices, fmt.Sprintf("In the policy, on %s.", problem))
	}
	return notices, nil
}

// VetMember is Vet for a member as it is in after.
func (t *Tests) VetMember(before, after *roster.Roster, id identity.ID) (notices []string, err error) {
	m, _ := after.Member(id)
	return t.Vet(before, Member(after, m))
}

// SiftGroups parts the groups that a provider now names for a member. It withholds each new one
// that would make a test with always = true fail. What the provider has taken away stays away.
func (t *Tests) SiftGroups(r *roster.Roster, id identity.ID, groups []string) (granted, withheld []string) {
	was, _ := r.Member(id)
	var gained []string
	for _, group := range groups {
		if slices.Contains(was.Person.Groups, group) {
			granted = append(granted, group)
		} else {
			gained = append(gained, group)
		}
	}
	if len(gained) == 0 || t.rules(r) == nil {
		return groups, nil
	}
	m := Member(r, was)
	m.Groups = granted
	rules := t.rules(r).With([]policy.Member{m}, nil)
	harmless := func(more ...string) bool {
		m.Groups = slices.Concat(granted, more)
		always, _ := rules.Breaks(m)
		return len(always) == 0
	}
	if harmless(gained...) {
		return groups, nil
	}
	for _, group := range gained {
		if harmless(group) {
			granted = append(granted, group)
		} else {
			withheld = append(withheld, group)
		}
	}
	return granted, withheld
}
