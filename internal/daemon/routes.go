package daemon

import (
	"context"
	"errors"
	"fmt"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/routing"
	"tunneld/internal/node"
	"tunneld/internal/session/store"
)

func (d *daemon) handleRoutes(l *api.Listener) {
	api.GetRoutes.Handle(l, withNode(d, func(_ context.Context, n *node.Node, _ api.None) (api.Routing, error) {
		return n.Routing.Routes(), nil
	}))
	api.OfferRoute.Handle(l, d.offerRoutes)
	api.WithdrawRoute.Handle(l, d.editRoutes(func(ctx context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.WithdrawRoutes(ctx, req.Routes)
	}))
	api.ApproveRoute.Handle(l, d.editRoutes(func(ctx context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.ApproveRoutes(ctx, req)
	}))
	api.RevokeRoute.Handle(l, d.editRoutes(func(ctx context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.RevokeRoutes(ctx, req)
	}))
	api.CheckApproval.Handle(l, withNode(d, func(_ context.Context, n *node.Node, req api.RouteRequest) (api.ApprovalCheck, error) {
		warnings, err := n.Routing.ApprovalWarnings(req)
		return api.ApprovalCheck{Warnings: warnings}, err
	}))
	api.IgnoreRoute.Handle(l, d.editRoutes(func(_ context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.IgnoreRoutes(req.Routes)
	}))
	api.UseRoute.Handle(l, d.editRoutes(func(_ context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.UseRoutes(req)
	}))
	api.ResetRoute.Handle(l, d.editRoutes(func(_ context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.ResetRoutes(req.Routes)
	}))
	api.SetExitNode.Handle(l, change(d, d.setExitNode))
}

func (d *daemon) editRoutes(edit func(context.Context, *node.Node, api.RouteRequest) error) handler[api.RouteRequest, api.Routing] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.RouteRequest) (api.Routing, error) {
		if len(req.Routes) == 0 {
			return api.Routing{}, api.Errorf(api.CodeInvalid, "name a network such as 192.168.1.0/24, or exit")
		}
		if err := edit(ctx, n, req); err != nil {
			return api.Routing{}, err
		}
		return n.Routing.Routes(), nil
	}))
}

func (d *daemon) offerRoutes(ctx context.Context, req api.RouteRequest) (api.Routing, error) {
	var warnings []string
	routing, err := d.editRoutes(func(ctx context.Context, n *node.Node, req api.RouteRequest) error {
		warnings = n.Routing.OfferWarnings(req)
		return n.Routing.OfferRoutes(ctx, req)
	})(ctx, req)
	routing.Notices = append(routing.Notices, warnings...)
	return routing, err
}

// setExitNode can turn the exit node off even while the tunnel cannot come up.
func (d *daemon) setExitNode(ctx context.Context, req api.ExitNodeRequest) (api.Routing, error) {
	if req.Member == "" && d.current().node == nil {
		return api.Routing{Routes: []api.RouteStatus{}}, d.dropExitNode()
	}
	return withNode(d, func(ctx context.Context, n *node.Node, req api.ExitNodeRequest) (api.Routing, error) {
		defer n.Names.Await()
		if err := n.Routing.SetExitNode(ctx, req.Member); err != nil {
			return api.Routing{}, err
		}
		return n.Routing.Routes(), nil
	})(ctx, req)
}

func (d *daemon) dropExitNode() error {
	if err := d.store.UpdatePrefs(func(p *store.Prefs) { p.ExitNode, p.AutoExit = identity.ID{}, false }); err != nil {
		return err
	}
	return errors.Join(d.restRoutes(), d.restoreNames())
}

// restRoutes puts the kernel right while no node runs. It undoes whatever a
// crash has left, and blocks the internet if the machine should be up behind an
// exit node.
func (d *daemon) restRoutes() error {
	key, _, member, err := d.store.Membership()
	if err != nil || !member || d.kernel == nil {
		return err
	}
	exit, err := d.blockingExit()
	if err != nil {
		return err
	}
	return d.kernel.Apply(key.ID(), routing.RestingPlan(exit))
}

func (d *daemon) blockingExit() (identity.ID, error) {
	prefs, err := d.store.Prefs()
	if !prefs.Up {
		return identity.ID{}, err
	}
	return prefs.ExitNode, err
}

// reportRest adds the exit node to the status of a machine with no node running.
func (d *daemon) reportRest(report *api.Status) error {
	_, r, member, err := d.store.Membership()
	if err != nil || !member {
		return err
	}
	prefs, err := d.store.Prefs()
	if report.ExitNode = routing.DescribeExit(r, prefs.ExitNode); report.ExitNode != nil && prefs.Up {
		report.ExitNode.Auto, report.ExitNode.Problem = prefs.AutoExit, "the tunnel is down"
		report.Notices = append(report.Notices, routing.BlockedNotice(report.ExitNode.Problem))
	}
	return err
}

// forget gives up the membership, once its routes are gone: they go by its key.
func (d *daemon) forget() error {
	if err := d.dropExitNode(); err != nil {
		return err
	}
	return d.store.Forget()
}

// Release does for a daemon that is not running what `down` would have done: it
// undoes the block, forwarding and resolver that were left, and keeps the next daemon
// down. With dropExit it forgets the exit node instead, and the next daemon comes
// up without one. It needs only config's StateDir and Machine, and fails with
// [fs.ErrNotExist] if there is no state.
func Release(ctx context.Context, config Config, dropExit bool) (report api.Status, err error) {
	if err := config.claimState(); err != nil {
		return report, err
	}
	st, err := store.OpenExisting(config.StateDir)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	d := &daemon{Config: config, store: st, kernel: config.newKernel()}
	before := d.snapshot()
	if dropExit {
		err = d.dropExitNode()
	} else {
		err = errors.Join(d.remember(false), d.restRoutes(), d.restoreNames())
	}
	if err != nil {
		return report, fmt.Errorf("no daemon is running, and what the last one left cannot be undone: %w", err)
	}
	api.NoteChange(ctx, d.snapshot() != before)
	return d.status(ctx, api.None{})
}

func (c Config) newKernel() routing.Kernel {
	if c.Machine.Kernel == nil {
		return nil
	}
	return c.Machine.Kernel(c.Interface)
}
