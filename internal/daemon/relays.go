package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/relays"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
)

func (d *daemon) handleRelays(l *api.Listener) {
	api.ListRelays.Handle(l, d.listRelays)
	api.AddRelay.Handle(l, d.editRelays((*relays.Service).Add))
	api.RemoveRelay.Handle(l, d.editRelays((*relays.Service).Remove))
}

func (d *daemon) listRelays(ctx context.Context, _ api.None) (api.Relays, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.Relays{}, err
	}
	report, err := d.status(ctx, api.None{})
	return relays.List(r, report), err
}

func (d *daemon) editRelays(edit func(*relays.Service, context.Context, authority.Signer, string) ([]string, error)) handler[api.RelayRequest, api.Relays] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.RelayRequest) (api.Relays, error) {
		notices, err := edit(n.Relays, ctx, asCaller(ctx, n), req.Member)
		if err != nil {
			return api.Relays{}, err
		}
		list, err := d.listRelays(ctx, api.None{})
		list.Notices = notices
		return list, err
	}))
}
