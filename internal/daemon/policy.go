package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/node"
)

func (d *daemon) handlePolicy(l *api.Listener) {
	api.GetPolicy.Handle(l, withNode(d, getPolicy))
	api.GetPastPolicy.Handle(l, d.pastPolicy)
	api.SetPolicy.Handle(l, change(d, withNode(d, setPolicy)))
	api.CheckPolicy.Handle(l, d.checkPolicy)
	api.ClearPolicy.Handle(l, change(d, withNode(d, clearPolicy)))
	api.ExplainPolicy.Handle(l, withNode(d, explainPolicy))
	api.WhoReaches.Handle(l, withNode(d, whoReaches))
	api.DiffPolicy.Handle(l, d.diffPolicy)
}

func getPolicy(_ context.Context, n *node.Node, _ api.None) (api.Policy, error) {
	return n.Access.Policy(), nil
}

func setPolicy(ctx context.Context, n *node.Node, req api.PolicyRequest) (api.PolicyReport, error) {
	return access.SetPolicy(ctx, asCaller(ctx, n), req)
}

// checkPolicy uses the stored roster while the tunnel is down.
func (d *daemon) checkPolicy(_ context.Context, req api.PolicyRequest) (api.PolicyReport, error) {
	_, r, member, err := d.store.Membership()
	if err != nil || !member {
		return access.CheckPolicy(nil, req), err
	}
	return access.CheckPolicy(r, req), nil
}

func (d *daemon) diffPolicy(_ context.Context, req api.PolicyRequest) (api.PolicyDiff, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.PolicyDiff{}, err
	}
	return access.DiffPolicy(r, req)
}

func whoReaches(_ context.Context, n *node.Node, req api.WhoRequest) (api.Reachers, error) {
	return n.Access.Who(req)
}

func clearPolicy(ctx context.Context, n *node.Node, _ api.None) (api.Policy, error) {
	return api.Policy{}, access.ClearPolicy(asCaller(ctx, n))
}

func explainPolicy(_ context.Context, n *node.Node, req api.ExplainRequest) (api.Explanation, error) {
	return n.Access.Explain(req)
}
