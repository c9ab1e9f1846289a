package client

import (
	"context"
	"iter"

	"tunneld/internal/api"
)

type (
	// A LiveEvent is a change that the daemon has noticed.
	LiveEvent = api.LiveEvent
	// An EventKind says what happened. Skip unknown kinds.
	EventKind = api.EventKind
)

// The kinds of event. docs/api.md says what each holds.
const (
	EventState         = api.EventState
	EventMemberJoined  = api.EventMemberJoined
	EventMemberChanged = api.EventMemberChanged
	EventMemberRemoved = api.EventMemberRemoved
	EventPath          = api.EventPath
	EventPolicy        = api.EventPolicy
	EventRoster        = api.EventRoster
)

const (
	// CodeLost ends the events of a reader that fell too far behind.
	CodeLost = api.CodeLost
	// CodeNotReady means that the tunnel does not work, or not yet.
	CodeNotReady = api.CodeNotReady
)

// WatchEvents yields changes as they happen, beginning with an [EventState]. After each of those,
// read afresh whatever you keep a copy of. Unless the loop is left, it ends with an error.
func (c Client) WatchEvents(ctx context.Context) iter.Seq2[LiveEvent, error] {
	return api.WatchEvents.Follow(ctx, c.daemon())
}

// CheckReady returns nil if the tunnel works, and otherwise why not.
func (c Client) CheckReady(ctx context.Context) error {
	_, err := call(ctx, c, api.CheckReady, api.None{})
	return err
}

// OnChange returns a context whose calls tell f, before they return, whether they changed anything.
// Calls that only read tell it nothing.
func OnChange(ctx context.Context, f func(changed bool)) context.Context { return api.OnChange(ctx, f) }
