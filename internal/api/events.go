package api

import "time"

// WatchEvents tells of changes as they happen. The first event is an EventState.
var WatchEvents = FeedRoute[LiveEvent]{"/v1/events"}

// CodeLost ends a feed whose reader fell so far behind that it has missed something.
const CodeLost Code = "lost"

// An EventKind says what happened, and which fields of a LiveEvent are set. Skip unknown kinds.
type EventKind string

// The kinds of event.
const (
	// EventState has State and Ready. No other event covers the time while the tunnel was down.
	EventState EventKind = "state"
	// These have Member: as it is now, or as it last was.
	EventMemberJoined  EventKind = "member_joined"
	EventMemberChanged EventKind = "member_changed"
	EventMemberRemoved EventKind = "member_removed"
	// EventPath has Peer, whose path, endpoint or being online has changed.
	EventPath EventKind = "path"
	// EventPolicy means that a policy was set or cleared.
	EventPolicy EventKind = "policy"
	// EventRoster follows every change that an admin has signed, such as to invites, routes or servers.
	EventRoster EventKind = "roster"
)

// A LiveEvent is a change that this machine has noticed.
type LiveEvent struct {
	Time   time.Time `json:"time"`
	Kind   EventKind `json:"kind"`
	State  State     `json:"state,omitempty"`
	Ready  *bool     `json:"ready,omitempty"`
	Member *Listing  `json:"member,omitempty"`
	Peer   *Peer     `json:"peer,omitempty"`
}
