package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/node"
)

func createInvite(ctx context.Context, n *node.Node, req api.InviteRequest) (api.Invite, error) {
	if err := checkInvite(req); err != nil {
		return api.Invite{}, err
	}
	return n.Invite(ctx, req)
}

func checkInvite(req api.InviteRequest) error {
	if req.Uses < 1 || req.TTL <= 0 {
		return api.Errorf(api.CodeInvalid, "an invite needs at least one use and some time to live")
	}
	return nil
}
