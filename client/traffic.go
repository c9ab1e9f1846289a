package client

import (
	"context"

	"tunneld/internal/api"
)

// Policy returns the policy in force.
func (c Client) Policy(ctx context.Context) (Policy, error) {
	return call(ctx, c, api.GetPolicy, api.None{})
}

// PastPolicy returns a policy from the log.
func (c Client) PastPolicy(ctx context.Context, req PastPolicyRequest) (Policy, error) {
	return call(ctx, c, api.GetPastPolicy, req)
}

// SetPolicy puts a policy in force. If the report has errors, nothing was set.
func (c Client) SetPolicy(ctx context.Context, req PolicyRequest) (PolicyReport, error) {
	return call(ctx, c, api.SetPolicy, req)
}

// CheckPolicy judges a policy without setting it.
func (c Client) CheckPolicy(ctx context.Context, req PolicyRequest) (PolicyReport, error) {
	return call(ctx, c, api.CheckPolicy, req)
}

// ClearPolicy lets members reach each other freely.
func (c Client) ClearPolicy(ctx context.Context) (Policy, error) {
	return call(ctx, c, api.ClearPolicy, api.None{})
}

// ExplainPolicy says whether a flow may be opened, and why.
func (c Client) ExplainPolicy(ctx context.Context, req ExplainRequest) (Explanation, error) {
	return call(ctx, c, api.ExplainPolicy, req)
}

// WhoReaches lists the members that may reach a place, and by which rule.
func (c Client) WhoReaches(ctx context.Context, req WhoRequest) (Reachers, error) {
	return call(ctx, c, api.WhoReaches, req)
}

// DiffPolicy returns the access that a policy would add and take away.
func (c Client) DiffPolicy(ctx context.Context, req PolicyRequest) (PolicyDiff, error) {
	return call(ctx, c, api.DiffPolicy, req)
}

// Routes returns the session's subnets and exit nodes.
func (c Client) Routes(ctx context.Context) (Routing, error) {
	return call(ctx, c, api.GetRoutes, api.None{})
}

// OfferRoute offers subnets, or to be an exit node.
func (c Client) OfferRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.OfferRoute, req)
}

// WithdrawRoute takes an offer back.
func (c Client) WithdrawRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.WithdrawRoute, req)
}

// ApproveRoute lets members use what one of them offers.
func (c Client) ApproveRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.ApproveRoute, req)
}

// RevokeRoute takes an approval back.
func (c Client) RevokeRoute(ctx context.Context, req RouteRequest) (Routing, error) {
	return call(ctx, c, api.RevokeRoute, req)
}

// SetExitNode chooses an exit node, or none.
func (c Client) SetExitNode(ctx context.Context, req ExitNodeRequest) (Routing, error) {
	return call(ctx, c, api.SetExitNode, req)
}

// SetProxy moves the SOCKS5 and HTTP proxy, or turns it off.
func (c Client) SetProxy(ctx context.Context, req Proxy) (Proxy, error) {
	return call(ctx, c, api.SetProxy, req)
}

// ListExposed returns the ports that a userspace member exposes.
func (c Client) ListExposed(ctx context.Context) (Exposed, error) {
	return call(ctx, c, api.ListExposed, api.None{})
}

// Expose lets peers reach a loopback port of a userspace member.
func (c Client) Expose(ctx context.Context, req Exposure) (Exposed, error) {
	return call(ctx, c, api.Expose, req)
}

// Unexpose undoes Expose.
func (c Client) Unexpose(ctx context.Context, req Exposure) (Exposed, error) {
	return call(ctx, c, api.Unexpose, req)
}

// FindPeer returns the member that a name, an address or an ID stands for.
func (c Client) FindPeer(ctx context.Context, req PingRequest) (Member, error) {
	return call(ctx, c, api.FindPeer, req)
}

// CheckReceive says where the caller would stand in the line for files.
func (c Client) CheckReceive(ctx context.Context, req ReceiveRequest) (Place, error) {
	return call(ctx, c, api.CheckReceive, req)
}
