package roster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"tunneld/identity"
)

// bulkyPolicy is the size from which a replaced policy is worth a snapshot, so
// that joiners and memory need not hold it.
const bulkyPolicy = 16 << 10

// A Policy is the text of the session's rules, which the roster does not read.
type Policy struct {
	Source string
	// Names has the member that each name in Source stood for when it was set.
	// That member may since have been renamed or removed. The zero ID is for a machine
	// that had yet to join: see [Roster.Awaited].
	Names     map[string]identity.ID
	Approvals Approvals // as Source has them
	Set       Stamp     // differs whenever the policy does

	// At level 2: the entry that set it, and how far its admin had read each chain.
	entry Stamp
	seen  []Stamp
}

// Entry returns the stamp of the event that set the policy.
func (p Policy) Entry() Stamp { return cmp.Or(p.entry, p.Set) }

// Same reports whether both were set by one change. The text is compared too, since
// two copies of a host may have set different ones under one stamp.
func (p Policy) Same(other Policy) bool {
	return p.Set == other.Set && p.Source == other.Source && maps.Equal(p.Names, other.Names) && p.Approvals.Equal(other.Approvals)
}

// OwnMachines is the word in a policy for the machines of the sender's user. No joiner may take it as a name.
const OwnMachines = "self"

// Awaits reports whether a name is that of a machine that had yet to join.
func (p Policy) Awaits(name string) bool {
	id, mentioned := p.Names[name]
	return mentioned && id == identity.ID{}
}

// Awaited reports whether m has a name that the policy awaits, and has it from a full admin. A
// joiner may have chosen the name before its admin knew of the policy, and then it gains nothing.
func (r *Roster) Awaited(m Member) bool {
	if !r.policy.Awaits(m.Name) {
		return false
	}
	if m.joining == nil || m.nameSet != (Stamp{}) {
		return true
	}
	inv, _ := r.Invite(m.joining.invite)
	return inv.Name == m.Name
}

// SetPolicy replaces the policy, and binds each of the names that it mentions
// to the member that has the name now. An empty source means no policy.
func (r *Roster) SetPolicy(key identity.Key, source string, names []string, now time.Time) (*Roster, error) {
	bound := map[string]identity.ID{}
	for _, name := range names {
		m, ok := r.ByName(name)
		if !ok {
			return nil, fmt.Errorf("the policy mentions %.80q, but %w", name, ErrNoMember)
		}
		bound[m.Name] = m.ID
	}
	return r.SetBoundPolicy(key, Policy{Source: source, Names: bound}, now)
}

// SetBoundPolicy is SetPolicy, for a policy that has been read, and whose names are bound.
func (r *Roster) SetBoundPolicy(key identity.Key, p Policy, now time.Time) (*Roster, error) {
	if len(p.Source) > MaxPolicySize {
		return nil, fmt.Errorf("the policy has more than %d MiB; shorten it with groups and tags", MaxPolicySize>>20)
	}
	if len(p.Approvals) > 0 && r.Level() == Level1 {
		return nil, errors.New("the first release would not heed the routes that this policy approves; raise the session's level")
	}
	p = Policy{Source: p.Source, Names: p.Names, Approvals: p.Approvals, Set: r.nextStamp()}
	for name := range p.Names {
		if p.Awaits(name) {
			if err := checkName(name); err != nil {
				return nil, fmt.Errorf("the policy names a machine that can never join: %w", err)
			}
		}
	}
	return r.commit(key, now, Event{Kind: EventPolicy, Detail: PolicyLabel(p.Source)}, p.encode())
}
