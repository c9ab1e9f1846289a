package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/node"
)

func (d *daemon) handlePolicy(l *api.Listener) {
	api.GetPolicy.Handle(l, withNode(d, getPolicy))
	api.SetPolicy.Handle(l, change(d, withNode(d, setPolicy)))
	api.CheckPolicy.Handle(l, d.checkPolicy)
	api.ClearPolicy.Handle(l, change(d, withNode(d, clearPolicy)))
	api.ExplainPolicy.Handle(l, withNode(d, explainPolicy))
}

func getPolicy(_ context.Context, n *node.Node, _ api.None) (api.Policy, error) {
	return n.Policy(), nil
}

func setPolicy(_ context.Context, n *node.Node, req api.PolicyRequest) (api.PolicyReport, error) {
	return n.SetPolicy(req.Source)
}

// checkPolicy uses the stored roster while the tunnel is down.
func (d *daemon) checkPolicy(_ context.Context, req api.PolicyRequest) (api.PolicyReport, error) {
	_, r, member, err := d.store.Membership()
	if err != nil || !member {
		return node.CheckPolicy(nil, req.Source), err
	}
	return node.CheckPolicy(r, req.Source), nil
}

func clearPolicy(_ context.Context, n *node.Node, _ api.None) (api.Policy, error) {
	return api.Policy{}, n.ClearPolicy()
}

func explainPolicy(_ context.Context, n *node.Node, req api.ExplainRequest) (api.Explanation, error) {
	return n.Explain(req)
}
