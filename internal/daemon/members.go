package daemon

import (
	"context"
	"slices"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/roster"
)

func (d *daemon) handleMembership(l *api.Listener) {
	api.ListMembers.Handle(l, d.listMembers)
	api.RemoveMember.Handle(l, edit(d, (*node.Node).RemoveMember))
	api.RenameMember.Handle(l, edit(d, (*node.Node).RenameMember))
	api.TagMember.Handle(l, edit(d, (*node.Node).TagMember))
	api.AddGuest.Handle(l, change(d, withNode(d, addGuest)))
	api.ListInvites.Handle(l, d.listInvites)
	api.RevokeInvite.Handle(l, edit(d, (*node.Node).RevokeInvite))
	api.ListServers.Handle(l, d.listServers)
	api.AddServer.Handle(l, d.editServers((*node.Node).AddServer))
	api.RemoveServer.Handle(l, d.editServers((*node.Node).RemoveServer))
	api.GetLog.Handle(l, d.history)
	api.Leave.Handle(l, change(d, d.leave))
	api.GetBackup.Handle(l, change(d, d.backup))
	api.Restore.Handle(l, change(d, d.restoreBackup))
}

// edit answers a route with a change of the roster.
func edit[Req, Resp any](d *daemon, f func(*node.Node, Req) (Resp, error)) handler[Req, Resp] {
	return change(d, withNode(d, func(_ context.Context, n *node.Node, req Req) (Resp, error) { return f(n, req) }))
}

func addGuest(ctx context.Context, n *node.Node, req api.GuestRequest) (api.Guest, error) {
	return n.AddGuest(ctx, req)
}

// membership returns the stored key and roster of a member, up or down.
func (d *daemon) membership() (identity.Key, *roster.Roster, error) {
	key, r, member, err := d.store.Membership()
	switch {
	case err != nil:
	case !member:
		err = errNoSession
	case d.removed(key.ID(), r):
		err = errRemoved
	}
	return key, r, err
}

// hosted returns the roster on the host, and elsewhere says where to run command.
func (d *daemon) hosted(command string) (*roster.Roster, error) {
	key, r, err := d.membership()
	if err != nil {
		return nil, err
	}
	return r, node.MustHost(r, key.ID(), command)
}

func (d *daemon) listMembers(context.Context, api.None) (api.Members, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.Members{}, err
	}
	return node.ListMembers(r), nil
}

func (d *daemon) listInvites(context.Context, api.None) (api.Invites, error) {
	r, err := d.hosted("invite list")
	if err != nil {
		return api.Invites{}, err
	}
	return node.ListInvites(r), nil
}

func (d *daemon) listServers(ctx context.Context, _ api.None) (api.Servers, error) {
	key, r, err := d.membership()
	if err != nil {
		return api.Servers{}, err
	}
	status, err := d.status(ctx, api.None{})
	list := node.ListServers(r, key, status.Servers)
	if len(list.Servers) == 0 {
		list.Notices = []string{"The session has no rendezvous, so every member must be able to reach the host directly, and nothing is relayed."}
	}
	return list, err
}

func (d *daemon) editServers(f func(*node.Node, context.Context, string) error) handler[api.ServerRequest, api.Servers] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.ServerRequest) (api.Servers, error) {
		if err := f(n, ctx, req.Server); err != nil {
			return api.Servers{}, err
		}
		return d.listServers(ctx, api.None{})
	}))
}

func (d *daemon) history(context.Context, api.None) (log api.Log, err error) {
	key, r, err := d.membership()
	if err != nil {
		return log, err
	}
	events := slices.Collect(r.History(roster.Head{}))
	if key.ID() == r.Host().ID {
		events, err = d.store.History()
	}
	for _, e := range events {
		log.Events = append(log.Events, api.Event{Time: e.Time, Kind: string(e.Kind), Member: e.Member, Name: e.Name, Detail: e.Detail})
	}
	return log, err
}
