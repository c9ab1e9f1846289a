package client

import (
	"context"

	"tunneld/internal/api"
)

// ListMembers returns the roster.
func (c Client) ListMembers(ctx context.Context) (Members, error) {
	return call(ctx, c, api.ListMembers, api.None{})
}

// RemoveMember takes a member out of the session.
func (c Client) RemoveMember(ctx context.Context, req MemberRequest) (Listing, error) {
	return call(ctx, c, api.RemoveMember, req)
}

// RemoveMembers takes several out, or none if any is refused.
func (c Client) RemoveMembers(ctx context.Context, req RemoveMembersRequest) (Members, error) {
	return call(ctx, c, api.RemoveMembers, req)
}

// RenameMember gives a member req.Name.
func (c Client) RenameMember(ctx context.Context, req MemberRequest) (Listing, error) {
	return call(ctx, c, api.RenameMember, req)
}

// TagMember replaces a member's tags with req.Tags.
func (c Client) TagMember(ctx context.Context, req MemberRequest) (Listing, error) {
	return call(ctx, c, api.TagMember, req)
}

// AddressMember gives a member req.Address, and the address of the other family that goes with it.
func (c Client) AddressMember(ctx context.Context, req MemberRequest) (Listing, error) {
	return call(ctx, c, api.AddressMember, req)
}

// AddGuest admits a stock WireGuard app.
func (c Client) AddGuest(ctx context.Context, req GuestRequest) (Guest, error) {
	return call(ctx, c, api.AddGuest, req)
}

// CreateInvite makes an invite. Its text is returned only here.
func (c Client) CreateInvite(ctx context.Context, req InviteRequest) (Invite, error) {
	return call(ctx, c, api.CreateInvite, req)
}

// ListInvites returns the invites that the host remembers.
func (c Client) ListInvites(ctx context.Context) (Invites, error) {
	return call(ctx, c, api.ListInvites, api.None{})
}

// RevokeInvite makes an invite useless.
func (c Client) RevokeInvite(ctx context.Context, req RevokeRequest) (IssuedInvite, error) {
	return call(ctx, c, api.RevokeInvite, req)
}

// ListServers returns the session's rendezvous servers.
func (c Client) ListServers(ctx context.Context) (Servers, error) {
	return call(ctx, c, api.ListServers, api.None{})
}

// AddServer adds the server that a locator names.
func (c Client) AddServer(ctx context.Context, req ServerRequest) (Servers, error) {
	return call(ctx, c, api.AddServer, req)
}

// RemoveServer takes a server out of the session.
func (c Client) RemoveServer(ctx context.Context, req ServerRequest) (Servers, error) {
	return call(ctx, c, api.RemoveServer, req)
}

// Log returns the session's history.
func (c Client) Log(ctx context.Context) (Log, error) {
	return call(ctx, c, api.GetLog, api.None{})
}
