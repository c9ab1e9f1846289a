package roster

import (
	"time"

	"tunneld/identity"
)

// Branch prepares r for entries that the host will publish before it can save
// them; saved is the head on its disk. They go in an epoch of their own, so a
// host that crashes and forgets them never signs others in their place, and
// [Roster.Merge] brings them back.
func (r *Roster) Branch(key identity.Key, saved Head, now time.Time) (*Roster, error) {
	if r.team != nil {
		return r.branchChain(key, saved, now)
	}
	if key.ID() != r.host {
		return nil, ErrNotHost
	}
	if saved.in(r.last.Epoch).Seq == 0 {
		return r, nil
	}
	return r.snapshot(key, r.head, newEpoch(r.head, now), now, Event{Kind: EventUnsaved, Detail: "the host could not write to its disk"})
}
