package daemon

import (
	"context"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

func createInvite(ctx context.Context, n *node.Node, req api.InviteRequest) (api.Invite, error) {
	if err := checkInvite(req); err != nil {
		return api.Invite{}, err
	}
	inv, err := issue(ctx, asCaller(ctx, n), req)
	if err != nil {
		return api.Invite{}, err
	}
	made := api.Invite{
		Text: inv.Secret.String(), ID: inv.ID(), Uses: inv.Uses, Expires: inv.Expires, Reach: inv.Reach, LANOnly: inv.LANOnly, FailingTests: inv.Notices,
	}
	r := n.Roster.Current()
	if old, ok := r.Member(inv.Replaces); ok {
		made.Replaces = new(status.Member(r, old))
		for _, guest := range r.Guests(old.ID) {
			made.LostGuests = append(made.LostGuests, guest.Name)
		}
	}
	return made, nil
}

func issue(ctx context.Context, a *authority.Authority, req api.InviteRequest) (authority.Issued, error) {
	terms := roster.Invite{
		Uses: req.Uses, Expires: time.Now().Add(req.TTL), Name: req.Name, Tags: req.Tags, Ephemeral: req.Ephemeral,
		User: req.User, Lasts: req.Lasts, Approve: req.Approve,
	}
	if req.Replace != "" {
		return a.InviteHeir(ctx, req.Replace, terms, req.Force)
	}
	if terms.NeedsLevel2() {
		return a.InviteAtLevel2(ctx, terms, req.Force)
	}
	return a.Invite(terms)
}

func checkInvite(req api.InviteRequest) error {
	if req.Uses < 1 || req.TTL <= 0 {
		return api.Errorf(api.CodeInvalid, "an invite needs at least one use and some time to live")
	}
	return nil
}
