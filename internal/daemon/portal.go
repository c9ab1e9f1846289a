package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/portal"
	"tunneld/internal/node"
	"tunneld/internal/session/store"
)

func (d *daemon) handlePortal(l *api.Listener) {
	api.GetPortal.Handle(l, d.describePortal)
	api.OpenPortal.Handle(l, change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.PortalSettings) (api.Portal, error) {
		return n.Portal.Open(ctx, req)
	})))
	api.ClosePortal.Handle(l, change(d, d.closePortal))
}

func (d *daemon) describePortal(context.Context, api.None) (api.Portal, error) {
	if n := d.current().node; n != nil {
		return n.Portal.Describe(), nil
	}
	prefs, err := d.store.Prefs()
	return portal.DescribeDown(prefs.Portal), err
}

func (d *daemon) closePortal(context.Context, api.None) (api.Portal, error) {
	if n := d.current().node; n != nil {
		return api.Portal{}, n.Portal.Shut()
	}
	return api.Portal{}, d.store.UpdatePrefs(func(p *store.Prefs) { p.Portal = store.Portal{} })
}
