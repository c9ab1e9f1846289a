package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/invite"
	"tunneld/internal/node"
	"tunneld/internal/roster"
	"tunneld/rendezvous"
)

// join starts over with a new key if the host removed the one of an unfinished join.
func (d *daemon) join(ctx context.Context, inv invite.Invite, name string) (*node.Node, error) {
	n, err := node.Join(ctx, d.nodeConfig(), inv, name)
	if !errors.Is(err, roster.ErrRemoved) && !errors.Is(err, rendezvous.ErrRemoved) {
		return n, err
	}
	if err := errors.Join(d.forget(), d.remember(true)); err != nil {
		return nil, err
	}
	return node.Join(ctx, d.nodeConfig(), inv, name)
}

func wishedName(req api.UpRequest) (string, error) {
	if req.Name != "" {
		return req.Name, nil
	}
	hostname, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("this machine has no name (%w); give it one with --name", err)
	}
	name, _, _ := strings.Cut(hostname, ".")
	return name, nil
}

// renamed tells a new member that did not get the name it asked for.
func renamed(req api.UpRequest, got string) []string {
	wish, err := wishedName(req)
	if err != nil || strings.EqualFold(wish, got) {
		return nil
	}
	return []string{fmt.Sprintf("This machine is named %s, not %.80q: a name must be a DNS label that no member has, no removed member had "+
		"and the policy does not mention, and an invite may set it. The host can change it with `tunneld members rename %[1]s NEW`.", got, wish)}
}
