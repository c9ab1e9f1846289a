package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/identity"
	"tunneld/internal/api"
)

func (a *app) inviteListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the invites, and which of them still work",
		Long:    "List the invites, without their secrets. Those that no longer work are forgotten after 30 days.",
		Example: "  sudo tunneld invite list",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListInvites, api.None{}, printInvites)
		},
	}
}

func printInvites(p *printer, list api.Invites) {
	var rows [][]cell
	for _, inv := range list.Invites {
		expires, kind := "", ""
		if inv.State == api.InviteOpen && !inv.Expires.IsZero() {
			expires = "in " + roughly(time.Until(inv.Expires))
		}
		if inv.Ephemeral {
			kind = "ephemeral"
		} else if inv.Replaces != (identity.ID{}) {
			kind = "replaces " + inv.Replaces.Short()
		}
		used := fmt.Sprintf("%d of %d", inv.Used, inv.Uses)
		if inv.Needs != "" {
			used, kind = strconv.Itoa(inv.Used), "needs a "+string(inv.Needs)
		}
		lasts, approval := "", ""
		if inv.Lasts > 0 {
			lasts = roughly(inv.Lasts)
		}
		if inv.Approve {
			approval = "needed"
		}
		rows = append(rows, plainCells(inv.ID, string(inv.State), used, expires, inv.Name,
			inv.User, lasts, approval, strings.Join(inv.Tags, ","), kind))
	}
	p.table(withoutEmpty([]string{"ID", "STATE", "USED", "EXPIRES", "NAME", "USER", "LASTS", "APPROVAL", "TAGS", "KIND"}, rows, "USER", "LASTS", "APPROVAL"))
}

func (a *app) inviteRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID",
		Short: "Stop an invite from admitting anyone else",
		Long: `Revoke an invite, given its ID from "tunneld invite list" or the invite itself.
Machines that have joined with it stay members.`,
		Example: "  sudo tunneld invite revoke ID",
		Args:    takes("ID"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.RevokeInvite, api.RevokeRequest{Invite: args[0]}, func(p *printer, inv api.IssuedInvite) {
				p.line("Revoked invite %s, which had admitted %s.", inv.ID, count(inv.Used, "machine"))
			})
		},
	}
}
