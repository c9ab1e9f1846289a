package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) inviteCommand() *cobra.Command {
	var req api.InviteRequest
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Make an invite, on the host or another full admin",
		Long: `Make an invite with which machines join this session by "tunneld up INVITE".
Any admin that is on redeems it. Whoever has it can join until it expires or is
used up, so send it as you would a password. It cannot be shown again.

The invite alone goes to stdout, and its terms to stderr. --user, --lasts, --approve
and --replace move the session to level 2: see "tunneld level".`,
		Example: `  sudo tunneld invite
  sudo tunneld invite --uses 20 --ttl 7d
  sudo tunneld invite --name db1 --tag db
  sudo tunneld invite --uses 1000 --ephemeral --tag ci
  sudo tunneld invite --user sam@example.com --lasts 2w
  sudo tunneld invite --replace db1
  sudo tunneld invite | ssh root@nas tunneld up -`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			inv, err := api.CreateInvite.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			return report(a, inv, func(p *printer, inv api.Invite) {
				p.line("%s", inv.Text)
				a.stderr.paragraph(append(inviteTerms(inv), joinerTerms(req)...)...)
				a.warnOfTests(inv.FailingTests)
			})
		},
	}
	inviteFlags(cmd, &req, api.InviteRequest{Uses: 1, TTL: day})
	cmd.Flags().StringVar(&req.Name, "name", "", "`name` of the machine that joins (default its own choice)")
	cmd.Flags().StringSliceVar(&req.Tags, "tag", nil, "`tag` for the machines that join; may be repeated")
	cmd.Flags().BoolVar(&req.Ephemeral, "ephemeral", false, "remove the machines that join once they have been offline for 10 minutes")
	cmd.Flags().Var(parsed(&req.User, "", parseOwner), "user", "`email` of the person who owns the machines that join")
	cmd.Flags().Var(parsed(&req.Lasts, "", parseDuration), "lasts", "`time` from joining until a machine's access ends, such as 12h, 7d or 2w")
	cmd.Flags().BoolVar(&req.Approve, "approve", false, "hold each machine that joins until \"tunneld members approve\"")
	cmd.Flags().Var(parsed(&req.Replace, "", parseReplaced), "replace", "`member` whose name, addresses, tags, routes and rights the joiner takes; its key is then removed")
	forceLevelFlag(cmd, &req.Force)
	cmd.AddCommand(a.inviteListCommand(), a.inviteRevokeCommand())
	return cmd
}

func inviteFlags(cmd *cobra.Command, req *api.InviteRequest, preset api.InviteRequest) {
	cmd.Flags().Var(parsed(&req.Uses, strconv.Itoa(preset.Uses), between(1, math.MaxInt32)),
		"uses", "`number` of machines that may join with the invite")
	cmd.Flags().Var(parsed(&req.TTL, fmt.Sprintf("%gh", preset.TTL.Hours()), parseDuration),
		"ttl", "`time` until the invite expires, such as 30m, 12h or 7d")
}

// parseReplaced keeps a script's empty variable from making an ordinary invite.
func parseReplaced(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("name the member to replace; `tunneld members` lists them")
	}
	return text, nil
}

func joinerTerms(req api.InviteRequest) (terms []string) {
	if req.Lasts > 0 {
		terms = append(terms, fmt.Sprintf("A machine's access ends %s after it joins.", roughly(req.Lasts)))
	}
	if req.Approve {
		terms = append(terms, "A machine that joins carries no traffic until `tunneld members approve NAME`.")
	}
	return terms
}

func inviteTerms(inv api.Invite) []string {
	terms := []string{fmt.Sprintf("The invite admits %s and expires in %s. Keep it secret.",
		count(inv.Uses, "machine"), roughly(time.Until(inv.Expires)))}
	if old := inv.Replaces; old != nil {
		terms = append(terms, fmt.Sprintf("That machine becomes %s (%s), and the present one is then removed.", old.Name, old.IPv4))
	}
	if len(inv.LostGuests) > 0 {
		terms = append(terms, fmt.Sprintf("Its guests go with it, since their files hold its key; add them again afterwards: %s.", strings.Join(inv.LostGuests, ", ")))
	}
	if inv.Reach != "" {
		terms = append(terms, inv.Reach)
	}
	return terms
}
