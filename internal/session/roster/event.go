package roster

import (
	"cmp"
	"iter"
	"slices"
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
	EventAddress   EventKind = "address"
	EventOffered   EventKind = "offered"
	EventApproved  EventKind = "approved"
	EventServers   EventKind = "servers"
	EventHostAddrs EventKind = "host-addresses"
	EventPolicy    EventKind = "policy"
	EventRestored  EventKind = "restored"
	EventMerged    EventKind = "merged"
	EventUnsaved   EventKind = "unsaved"

	EventSoftware     EventKind = "software"
	EventTooOld       EventKind = "too-old"
	EventLevel        EventKind = "level"
	EventAdminAdded   EventKind = "admin-added"
	EventAdminRemoved EventKind = "admin-removed"
	EventRecoveryKey  EventKind = "recovery-key"
	EventRecovered    EventKind = "recovered"
	EventSilence      EventKind = "silence"
	EventDNS          EventKind = "dns"
	EventRelay        EventKind = "relay"
	EventRelayRemoved EventKind = "relay-removed"

	EventSSO         EventKind = "sso"
	EventSignedIn    EventKind = "signed-in"
	EventExpiry      EventKind = "expiry"
	EventLapsed      EventKind = "lapsed"
	EventLetIn       EventKind = "let-in"
	EventUserRemoved EventKind = "user-removed"
	EventUserAllowed EventKind = "user-allowed"
)

// An Event tells people what one entry did. Its texts are printable.
type Event struct {
	Stamp
	Time   time.Time   `json:"time"` // by the host's clock; for display only
	Kind   EventKind   `json:"kind"`
	Member identity.ID `json:"member,omitzero"`
	Name   string      `json:"name,omitempty"` // the member's, at the time
	Detail string      `json:"detail,omitempty"`
	// By is the admin that signed it, Admin its name at the time, and User the local
	// user who gave the command. Any of them may be unknown.
	By    identity.ID `json:"by,omitzero"`
	Admin string      `json:"admin,omitempty"`
	User  string      `json:"user,omitempty"`
	// Kept is the last entry that a revocation or a recovery keeps of each chain that it ends.
	Kept []Stamp `json:"kept,omitempty"`
}

// urgent reports whether the event takes access away.
func (e Event) urgent() bool {
	return slices.Contains([]EventKind{EventRemoved, EventRevoked, EventAdminRemoved, EventRecovered, EventTooOld, EventUserRemoved}, e.Kind)
}

func byTime(a, b Event) int { return cmp.Or(a.Time.Compare(b.Time), a.compare(b.Stamp)) }

// attribute completes the event of an entry that key signs.
func (r *Roster) attribute(e Event, key identity.Key, at Stamp, now time.Time) Event {
	e.Stamp, e.Time, e.By, e.Admin, e.User = at, now, key.ID(), r.nameOf(key.ID()), r.user
	return e
}

// History yields the events that a holder of since has not seen, oldest first.
// It reaches at least MaxHistory events back; an admin's store has them all.
func (r *Roster) History(since Head) iter.Seq[Event] {
	var events []Event
	extends := r.Extends(since)
	for e := range r.events.all() {
		// At level 2 a head has no mark for the events that a chain has copied.
		if copied := r.team != nil && r.team.chain(e.Epoch) == nil; copied && !extends || !copied && e.Seq > since.in(e.Epoch).Seq {
			events = append(events, e)
		}
	}
	if r.team != nil {
		slices.SortFunc(events, byTime)
	}
	return slices.Values(events)
}

// A signedEvent is the latest of a list.
type signedEvent struct {
	Event
	previous *signedEvent
}

// Signed returns the events of the operations that have led to r, oldest first, back to
// [Roster.Saved]. A long run of them has more than History does.
func (r *Roster) Signed() (events []Event) {
	for e := r.signed; e != nil; e = e.previous {
		events = append(events, e.Event)
	}
	slices.Reverse(events)
	return events
}

// Saved returns r without what Signed returns.
func (r *Roster) Saved() *Roster {
	if r.signed == nil {
		return r
	}
	saved := *r
	saved.signed = nil
	return &saved
}

// follow completes r, which an operation on before has just made.
func (r *Roster) follow(before *Roster) *Roster {
	r.user, r.signed = before.user, before.signed
	return r
}

// noteSigned adds the event of the entry that has just made r.
func (r *Roster) noteSigned(e Event) {
	e, _ = ParseEvent(e.Message()) // as every member reads it, and r has
	r.signed = &signedEvent{e, r.signed}
}

func (m Member) event(kind EventKind, detail string) Event {
	return Event{Kind: kind, Member: m.ID, Name: m.Name, Detail: detail}
}
