package roster

import (
	"iter"
	"time"

	"tunneld/identity"
)

// An EventKind says what an entry did. Later versions add kinds.
type EventKind string

// The kinds.
const (
	EventCreated   EventKind = "created"
	EventInvited   EventKind = "invited"
	EventRevoked   EventKind = "revoked"
	EventAdmitted  EventKind = "admitted"
	EventRemoved   EventKind = "removed"
	EventRenamed   EventKind = "renamed"
	EventTagged    EventKind = "tagged"
	EventOffered   EventKind = "offered"
	EventApproved  EventKind = "approved"
	EventServers   EventKind = "servers"
	EventHostAddrs EventKind = "host-addresses"
	EventPolicy    EventKind = "policy"
	EventRestored  EventKind = "restored"
	EventMerged    EventKind = "merged"
	EventUnsaved   EventKind = "unsaved"
)

// An Event tells people what one entry did. Its texts are printable.
type Event struct {
	Stamp
	Time   time.Time   `json:"time"` // by the host's clock; for display only
	Kind   EventKind   `json:"kind"`
	Member identity.ID `json:"member,omitzero"`
	Name   string      `json:"name,omitempty"` // the member's, at the time
	Detail string      `json:"detail,omitempty"`
}

// History yields the events that a holder of since has not seen, oldest first.
// It reaches at least MaxHistory events back; the host's store has them all.
func (r *Roster) History(since Head) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for e := range r.events.all() {
			if e.Seq > since.in(e.Epoch).Seq && !yield(e) {
				return
			}
		}
	}
}

func (m Member) event(kind EventKind, detail string) Event {
	return Event{Kind: kind, Member: m.ID, Name: m.Name, Detail: detail}
}
