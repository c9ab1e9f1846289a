package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/people"
	"tunneld/internal/feature/status"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
)

func (d *daemon) handlePeople(l *api.Listener) {
	api.ListUsers.Handle(l, d.listUsers)
	api.RemoveUser.Handle(l, change(d, withNode(d, removeUser)))
	api.AllowUser.Handle(l, change(d, withNode(d, allowUser)))
	api.ExpireMember.Handle(l, change(d, withNode(d, expireMember)))
	api.ApproveMember.Handle(l, change(d, withNode(d, approveMember)))
	api.WhoIs.Handle(l, withNode(d, whoIs))
}

func (d *daemon) listUsers(context.Context, api.None) (api.Users, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.Users{}, err
	}
	return people.List(r), nil
}

func cleanUser(text string) (string, error) {
	user, err := roster.CleanUser(text)
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	return user, nil
}

func removeUser(ctx context.Context, n *node.Node, req api.UserRequest) (api.RemovedUser, error) {
	user, err := cleanUser(req.User)
	if err != nil {
		return api.RemovedUser{}, err
	}
	change, err := asCaller(ctx, n).RemoveUser(ctx, user, req.Force)
	if err != nil {
		return api.RemovedUser{}, err
	}
	return people.Removed(user, change), nil
}

func allowUser(ctx context.Context, n *node.Node, req api.UserRequest) (api.Users, error) {
	user, err := cleanUser(req.User)
	if err == nil {
		err = asCaller(ctx, n).AllowUser(user)
	}
	return people.List(n.Roster.Current()), err
}

func expireMember(ctx context.Context, n *node.Node, req api.ExpireRequest) (api.Listing, error) {
	m, err := asCaller(ctx, n).ExpireMember(ctx, req.Member, req.Until, req.Force)
	return status.Listing(n.Roster.Current(), m), err
}

func approveMember(ctx context.Context, n *node.Node, req api.MemberRequest) (api.Listing, error) {
	m, err := asCaller(ctx, n).ApproveMember(ctx, req.Member)
	return status.Listing(n.Roster.Current(), m), err
}

func whoIs(_ context.Context, n *node.Node, req api.WhoIsRequest) (api.Identity, error) {
	return people.WhoIs(n.Roster.Current(), req.Address)
}
