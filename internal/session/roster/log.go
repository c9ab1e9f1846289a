package roster

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"regexp"
	"slices"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// NoPolicy is the [PolicyLabel] of the empty text.
const NoPolicy = "none"

// PolicyLabel names a policy's text. It is the Detail of the event that sets it.
func PolicyLabel(source string) string {
	if source == "" {
		return NoPolicy
	}
	return fmt.Sprintf("%d bytes, SHA-256 %.6x", len(source), sha256.Sum256([]byte(source)))
}

var policyLabel = regexp.MustCompile(`^\d{1,8} bytes, SHA-256 ([0-9a-f]{12})$`)

// PolicyHash returns the digits of the hash in a [PolicyLabel], or "" if it has none.
func PolicyHash(label string) string {
	if found := policyLabel.FindStringSubmatch(label); found != nil {
		return found[1]
	}
	return ""
}

// PolicyTexts returns the text in force, and the last that each admin has set.
func (r *Roster) PolicyTexts() []string {
	texts := []string{r.policy.Source}
	if r.team != nil {
		for _, c := range r.team.chains {
			texts = append(texts, c.policy.Source)
		}
	}
	slices.Sort(texts)
	return slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return text == "" })
}

// Message returns e as it is sent.
func (e Event) Message() *pb.RosterEvent { return e.encode().GetEvent() }

// ParseEvent reads the result of [Event.Message].
func ParseEvent(in *pb.RosterEvent) (Event, error) {
	var d decoder
	e := d.event(in)
	return *e, d.err
}

// inChain tells the events of level 2 from those of level 1.
func (e Event) inChain() bool { return e.Epoch > math.MaxInt64 }

// SortLog puts the events of level 1 as they were signed, and then those of all chains
// in order of time.
func SortLog(events []Event) {
	slices.SortFunc(events, func(a, b Event) int {
		if a.inChain() && b.inChain() {
			return byTime(a, b)
		}
		return cmp.Or(a.compare(b.Stamp), a.Time.Compare(b.Time))
	})
}

// SpeaksFor reports whether an admin's word is taken for the events of an epoch or a
// chain. That of an admit-only admin counts for its own chain alone.
func (r *Roster) SpeaksFor(admin identity.ID, epoch uint64) bool {
	if role := r.Role(admin); role != RoleAdmit {
		return role == RoleFull
	}
	c := r.team.chain(epoch)
	return c != nil && c.grant.subject == admin
}

// Credits reports whether an admin's word is taken for e, which must also fit what r
// knows of its chain.
func (r *Roster) Credits(admin identity.ID, e Event) bool {
	if r.team == nil || !r.SpeaksFor(admin, e.Epoch) {
		return false
	}
	c := r.team.chain(e.Epoch)
	return c == nil || e.By == c.grant.subject && e.Seq <= c.last().Seq
}

// Proves reports whether e.By has itself signed e, which r has. A full admin's chain may
// also hold the events of others, as copies or as lies.
func (r *Roster) Proves(e Event) bool {
	if r.team == nil {
		return true
	}
	c := r.team.chain(e.Epoch)
	if c == nil {
		return false
	}
	own, ok := c.events.find(e)
	return ok && own.By == e.By && own.Kind == e.Kind && own.Member == e.Member
}

// cutoffs returns how far the writer has read each chain that its acts void.
func (w *writer) cutoffs() (kept []Stamp) {
	for _, c := range w.r.team.chains {
		if w.acts.active[c.grant.id] == nil {
			kept = append(kept, c.last().Stamp)
			for _, closed := range c.origin.closes {
				kept = append(kept, Stamp{closed, math.MaxInt64})
			}
		}
	}
	return kept
}

// Voided returns a test for the events that count for nothing, since a revocation or a
// recovery did not keep them, or undid them. Those two kinds must be in log.
func (r *Roster) Voided(log []Event) func(Event) bool {
	if r.team == nil {
		return func(Event) bool { return false }
	}
	kept := make(map[uint64]uint64)
	void := func(e Event) bool {
		if !e.inChain() || r.team.chain(e.Epoch) != nil {
			return false
		}
		if last, cut := kept[e.Epoch]; cut {
			return e.Seq > last
		}
		return !closedAmong(r.team.chains, e.By, e.Epoch)
	}
	var cutters []Event
	for _, e := range log {
		if len(e.Kept) > 0 && r.Role(e.By) != RoleAdmit {
			cutters = append(cutters, e)
		}
	}
	// A revocation counts once another is found to keep it.
	for left := -1; left != len(cutters); {
		left = len(cutters)
		cutters = slices.DeleteFunc(cutters, func(e Event) bool {
			if void(e) {
				return false
			}
			for _, s := range e.Kept {
				kept[s.Epoch] = max(kept[s.Epoch], s.Seq)
			}
			return true
		})
	}
	return func(e Event) bool { return void(e) || e.Kind == EventRemoved && r.Has(e.Member) }
}
