package daemon

import (
	"context"
	"time"

	"tunneld/internal/api"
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
	return api.Invite{
		Text: inv.Secret.String(), ID: inv.ID(), Uses: inv.Uses, Expires: inv.Expires, Reach: inv.Reach, LANOnly: inv.LANOnly, FailingTests: inv.Notices,
	}, nil
}

func issue(ctx context.Context, a *authority.Authority, req api.InviteRequest) (authority.Issued, error) {
	terms := roster.Invite{
		Uses: req.Uses, Expires: time.Now().Add(req.TTL), Name: req.Name, Tags: req.Tags, Ephemeral: req.Ephemeral,
		User: req.User, Lasts: req.Lasts, Approve: req.Approve,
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
