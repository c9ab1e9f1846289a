package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

func (d *daemon) handleMembership(l *api.Listener) {
	api.ListMembers.Handle(l, d.listMembers)
	api.RemoveMember.Handle(l, change(d, withNode(d, d.removeMember)))
	api.RemoveMembers.Handle(l, change(d, withNode(d, d.removeMembers)))
	api.RenameMember.Handle(l, d.editMember(func(a *authority.Authority, req api.MemberRequest) (authority.Edited, error) {
		return a.RenameMember(req.Member, req.Name)
	}))
	api.TagMember.Handle(l, d.editMember(func(a *authority.Authority, req api.MemberRequest) (authority.Edited, error) {
		return a.TagMember(req.Member, req.Tags)
	}))
	api.AddressMember.Handle(l, change(d, withNode(d, d.addressMember)))
	api.AddGuest.Handle(l, change(d, withNode(d, addGuest)))
	api.ListInvites.Handle(l, d.listInvites)
	api.RevokeInvite.Handle(l, change(d, withNode(d, revokeInvite)))
	api.ListServers.Handle(l, d.listServers)
	api.AddServer.Handle(l, d.editServers((*authority.Authority).AddServer))
	api.RemoveServer.Handle(l, d.editServers((*authority.Authority).RemoveServer))
	api.GetLog.Handle(l, d.history)
	api.Leave.Handle(l, change(d, d.leave))
	api.GetBackup.Handle(l, change(d, d.backup))
	api.Restore.Handle(l, change(d, d.restoreBackup))
}

func (d *daemon) editMember(edit func(*authority.Authority, api.MemberRequest) (authority.Edited, error)) handler[api.MemberRequest, api.Listing] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.MemberRequest) (api.Listing, error) {
		m, err := edit(asCaller(ctx, n), req)
		listed := status.Listing(n.Roster.Current(), m.Member)
		listed.FailingTests = m.Notices
		return listed, err
	}))
}

// addressMember returns once this machine has its new address, if it is the member.
func (d *daemon) addressMember(ctx context.Context, n *node.Node, req api.MemberRequest) (api.Listing, error) {
	if !req.Address.IsValid() {
		return api.Listing{}, api.Errorf(api.CodeInvalid, "give the member's new address")
	}
	m, err := asCaller(ctx, n).AddressMember(req.Member, req.Address)
	if err != nil {
		return api.Listing{}, err
	}
	select {
	case <-n.Standing.Outdated():
		if d.restart(); d.current().trouble != nil {
			err = fmt.Errorf("the address is set, but this machine cannot come up with it, and keeps trying: %w", d.current().trouble)
		}
	default:
	}
	return status.Listing(n.Roster.Current(), m), err
}

func revokeInvite(ctx context.Context, n *node.Node, req api.RevokeRequest) (api.IssuedInvite, error) {
	inv, err := asCaller(ctx, n).RevokeInvite(req.Invite)
	return status.Invite(inv), err
}

func addGuest(ctx context.Context, n *node.Node, req api.GuestRequest) (api.Guest, error) {
	return n.Guests.Add(ctx, req)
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
	return r, authority.MustBeFullAdmin(r, key.ID(), command)
}

func (d *daemon) listMembers(ctx context.Context, _ api.None) (api.Members, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.Members{}, err
	}
	report, err := d.status(ctx, api.None{})
	if err != nil {
		return api.Members{}, err
	}
	recent, err := d.store.Recent()
	return status.ListMembers(r, report, recent), err
}

func (d *daemon) removeMember(ctx context.Context, n *node.Node, req api.MemberRequest) (api.Listing, error) {
	before := n.Roster.Current()
	m, err := asCaller(ctx, n).RemoveMember(req.Member)
	listing := status.Listing(n.Roster.Current(), m)
	listing.Review = d.reviewRemoved(before, n, m)
	return listing, err
}

// reviewRemoved returns nil unless one of the removed was an admin.
func (d *daemon) reviewRemoved(before *roster.Roster, n *node.Node, removed ...roster.Member) *api.Review {
	if !slices.ContainsFunc(removed, func(m roster.Member) bool { return before.Role(m.ID) != roster.RoleNone }) {
		return nil
	}
	review := d.review(before, n.Roster.Current(), n.Roster.Self(), time.Time{})
	return &review
}

func (d *daemon) removeMembers(ctx context.Context, n *node.Node, req api.RemoveMembersRequest) (list api.Members, err error) {
	if len(req.Members) == 0 {
		return list, api.Errorf(api.CodeInvalid, "name a member, or a tag as tag:NAME")
	}
	before := n.Roster.Current()
	removed, err := asCaller(ctx, n).RemoveMembers(req.Members)
	for _, m := range removed {
		list.Members = append(list.Members, status.Listing(before, m))
	}
	list.Review = d.reviewRemoved(before, n, removed...)
	return list, err
}

func (d *daemon) listInvites(context.Context, api.None) (api.Invites, error) {
	r, err := d.hosted("invite list")
	if err != nil {
		return api.Invites{}, err
	}
	return status.ListInvites(r), nil
}

func (d *daemon) listServers(ctx context.Context, _ api.None) (api.Servers, error) {
	key, r, err := d.membership()
	if err != nil {
		return api.Servers{}, err
	}
	report, err := d.status(ctx, api.None{})
	list := status.ListServers(r, authority.EmbeddedID(key), report.Servers)
	if len(list.Servers) == 0 {
		list.Notices = []string{"The session has no rendezvous, so every member must be able to reach the host directly, and only the members in `tunneld relays` relay."}
	}
	return list, err
}

func (d *daemon) editServers(f func(*authority.Authority, context.Context, string) error) handler[api.ServerRequest, api.Servers] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.ServerRequest) (api.Servers, error) {
		open := d.openInvites()
		if err := f(asCaller(ctx, n), ctx, req.Server); err != nil {
			return api.Servers{}, err
		}
		list, err := d.listServers(ctx, api.None{})
		if lost := open - d.openInvites(); lost > 0 {
			list.Notices = append(list.Notices, fmt.Sprintf(
				"Open invites that named only servers which are gone have been revoked (%d); `tunneld invite` makes a new one.", lost))
		}
		return list, err
	}))
}

// openInvites counts them on the host, and is 0 elsewhere.
func (d *daemon) openInvites() int {
	r, err := d.hosted("")
	if err != nil {
		return 0
	}
	return len(r.OpenInvites(time.Now()))
}
