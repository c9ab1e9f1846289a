package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about people take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// ExpireRequest says when a member's access ends.
	ExpireRequest = api.ExpireRequest
	// An Identity is the member and the person behind an address.
	Identity = api.Identity
	// An Inactivity is why a member carries no traffic.
	Inactivity = api.Inactivity
	// A RemovedUser is a person who is now kept out, and what went with them.
	RemovedUser = api.RemovedUser
	// A User is a person who has machines in the session.
	User = api.User
	// UserRequest names a person.
	UserRequest = api.UserRequest
	// Users are the people of a session.
	Users = api.Users
	// WhoIsRequest gives a virtual address, with or without a port.
	WhoIsRequest = api.WhoIsRequest
)

// The inactivities.
const (
	InactivePending = api.InactivePending
	InactiveEnded   = api.InactiveEnded
	InactiveGateway = api.InactiveGateway
)

// TopicAccess is the topic of findings on end dates and approvals.
const TopicAccess = api.TopicAccess

// ListUsers returns the session's people and their machines.
func (c Client) ListUsers(ctx context.Context) (Users, error) {
	return call(ctx, c, api.ListUsers, api.None{})
}

// RemoveUser removes all of a person's machines, and keeps that person out. It raises the session to level 2.
func (c Client) RemoveUser(ctx context.Context, req UserRequest) (RemovedUser, error) {
	return call(ctx, c, api.RemoveUser, req)
}

// AllowUser lets a person who was removed join again.
func (c Client) AllowUser(ctx context.Context, req UserRequest) (Users, error) {
	return call(ctx, c, api.AllowUser, req)
}

// ExpireMember sets or clears a member's end date. Setting one raises the session to level 2.
func (c Client) ExpireMember(ctx context.Context, req ExpireRequest) (Listing, error) {
	return call(ctx, c, api.ExpireMember, req)
}

// ApproveMember lets in a joiner that waits for approval.
func (c Client) ApproveMember(ctx context.Context, req MemberRequest) (Listing, error) {
	return call(ctx, c, api.ApproveMember, req)
}

// WhoIs returns the member and the person behind a virtual address. Any local user may call it.
func (c Client) WhoIs(ctx context.Context, req WhoIsRequest) (Identity, error) {
	return call(ctx, c, api.WhoIs, req)
}
