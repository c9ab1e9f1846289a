package client

import (
	"context"

	"tunneld/internal/api"
)

// A RouteChoice is what this machine's user has decided for a network.
type RouteChoice = api.RouteChoice

// A RouteChange is an offer that one policy approves, and another does not.
type RouteChange = api.RouteChange

// An ApprovalCheck is what to know before an approval.
type ApprovalCheck = api.ApprovalCheck

// AutoExit stands for the nearest exit node that works, unless one has that name.
const AutoExit = api.AutoExit

// CheckApproval says what ApproveRoute would bring about, and changes nothing.
func (c Client) CheckApproval(ctx context.Context, req RouteRequest) (ApprovalCheck, error) {
	return call(ctx, c, api.CheckApproval, req)
}

// IgnoreRoute has this machine do as if nobody routed the networks.
func (c Client) IgnoreRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.IgnoreRoute, req)
}

// UseRoute sends the networks by req.Member alone, ahead of this machine's own.
func (c Client) UseRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.UseRoute, req)
}

// ResetRoute undoes IgnoreRoute and UseRoute.
func (c Client) ResetRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.ResetRoute, req)
}
