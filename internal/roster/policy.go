package roster

import (
	"crypto/sha256"
	"fmt"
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
	// That member may since have been renamed or removed.
	Names map[string]identity.ID
	Set   Stamp // differs whenever the policy does
}

// SetPolicy replaces the policy, and binds each of the names that it mentions
// to the member that has the name now. An empty source means no policy.
func (r *Roster) SetPolicy(key identity.Key, source string, names []string, now time.Time) (*Roster, error) {
	if len(source) > MaxPolicySize {
		return nil, fmt.Errorf("the policy has more than %d MiB; shorten it with groups and tags", MaxPolicySize>>20)
	}
	p := Policy{Source: source, Names: map[string]identity.ID{}, Set: r.nextStamp()}
	for _, name := range names {
		m, ok := r.ByName(name)
		if !ok {
			return nil, fmt.Errorf("the policy mentions %.80q, but %w", name, ErrNoMember)
		}
		p.Names[m.Name] = m.ID
	}
	detail := "none"
	if source != "" {
		detail = fmt.Sprintf("%d bytes, SHA-256 %.6x", len(source), sha256.Sum256([]byte(source)))
	}
	return r.commit(key, now, Event{Kind: EventPolicy, Detail: detail}, p.encode())
}
