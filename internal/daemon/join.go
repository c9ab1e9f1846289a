package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

// join starts over with a new key if the host removed the one of an unfinished join.
func (d *daemon) join(ctx context.Context, inv invite.Invite, name string, shown join.Credentials) (*node.Node, error) {
	n, err := node.JoinWith(ctx, d.nodeConfig(), inv, name, shown)
	if errors.Is(err, join.ErrSignInNeeded) {
		return nil, api.Errorf(api.CodeSignIn, "%v", err)
	}
	if !errors.Is(err, roster.ErrRemoved) && !errors.Is(err, rendezvous.ErrRemoved) {
		return n, err
	}
	if err := errors.Join(d.forget(), d.remember(true)); err != nil {
		return nil, err
	}
	return node.JoinWith(ctx, d.nodeConfig(), inv, name, shown)
}

func wishedName(req api.UpRequest) (string, error) {
	if req.Name != "" {
		return req.Name, nil
	}
	hostname, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("this machine has no name (%w); give it one with --name", err)
	}
	if name, _, _ := strings.Cut(hostname, "."); !roster.IsNumber(name) {
		return name, nil
	}
	return strings.ReplaceAll(hostname, ".", "-"), nil // an address has no domain
}

// renamed tells a new member that did not get the name it asked for.
func (d *daemon) renamed(req api.UpRequest, got string) []string {
	wish, err := wishedName(req)
	switch given := d.invitedName(req); {
	case given == got && req.Name != "" && !strings.EqualFold(req.Name, got):
		return []string{fmt.Sprintf("This machine is named %s, not %.80q, because the invite sets its name. "+
			"The host can change it with `tunneld members rename %[1]s NEW`.", got, wish)}
	case given != "":
		wish = given
	}
	if err != nil || strings.EqualFold(wish, got) {
		return nil
	}
	return []string{fmt.Sprintf("This machine is named %s, not %.80q: a name must be a DNS label that no member has, no removed member had "+
		"and the policy does not mention. The host can change it with `tunneld members rename %[1]s NEW`.", got, wish)}
}

// invitedName returns the name that the invite of a join gives, if any.
func (d *daemon) invitedName(req api.UpRequest) string {
	inv, err := invite.Parse(req.Invite)
	if err != nil {
		return ""
	}
	key, r, err := d.membership()
	if err != nil {
		return ""
	}
	terms, _ := r.Invite(inv.Key())
	if me, _ := r.Member(key.ID()); terms.Replaces != (identity.ID{}) {
		return me.Name // its forerunner may have been renamed since
	}
	return terms.Name
}

// inheritedOffer tells whoever has just joined of routes that they did not offer themselves.
func inheritedOffer(n *node.Node) []string {
	offered := ledger.Me(n.Roster).Offered
	if offered.IsZero() {
		return nil
	}
	return []string{fmt.Sprintf("This machine offers the routes of the one that it replaces: %s. `sudo tunneld routes withdraw` takes any back.", offered)}
}
