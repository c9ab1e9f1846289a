package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

// ask makes a call and reports its result.
func ask[Req, Resp any](a *app, cmd *cobra.Command, route api.Route[Req, Resp], req Req, text func(*printer, Resp)) error {
	resp, err := route.Call(cmd.Context(), a.client(), req)
	if err != nil {
		return err
	}
	return report(a, resp, text)
}

func (a *app) membersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List, remove, rename and tag the session's members",
		Long: `List the session's members. On a full admin, the commands below change them. They
take a member's name, address or ID.`,
		Example: `  tunneld members
  sudo tunneld members remove old-laptop`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListMembers, api.None{}, printMembers)
		},
	}
	cmd.AddCommand(a.membersAddressCommand(), a.membersApproveCommand(), a.membersExpireCommand(), a.membersRemoveCommand(), a.membersRenameCommand(), a.membersTagCommand())
	return cmd
}

func printMembers(p *printer, list api.Members) {
	var rows [][]cell
	for _, m := range list.Members {
		note := ""
		switch {
		case m.Admin == api.AdminAdmit:
			note = "admin, admit only"
		case m.Admin != "" && m.Host:
			note = "admin, host"
		case m.Admin != "":
			note = "admin"
		case m.Host:
			note = "host"
		case m.Ephemeral:
			note = "ephemeral"
		case m.Gateway != "":
			note = "guest of " + m.Gateway
		}
		if m.Relay {
			note = strings.TrimPrefix(note+", relay", ", ")
		}
		rows = append(rows, plainCells(m.Name, m.IPv4.String(), m.ID.Short(), m.Joined.Local().Format(time.DateOnly),
			lastSeen(m), cmp.Or(m.Version, "-"), cmp.Or(m.System, "-"), m.User, accessText(m.Member), strings.Join(m.Tags, ","), note))
	}
	p.table(withoutEmpty([]string{"NAME", "ADDRESS", "ID", "JOINED", "SEEN", "VERSION", "SYSTEM", "USER", "ACCESS", "TAGS", "KIND"}, rows, "USER", "ACCESS"))
}

func lastSeen(m api.Listing) string {
	switch {
	case m.Online:
		return "now"
	case m.Unknown:
		return "unknown"
	case m.LastSeen.IsZero():
		return "-"
	}
	return roughly(time.Since(m.LastSeen)) + " ago"
}

func plainCells(texts ...string) (row []cell) {
	for _, text := range texts {
		row = append(row, cell{text: text})
	}
	return row
}

func (a *app) membersRemoveCommand() *cobra.Command {
	var tags []string
	cmd := &cobra.Command{
		Use:   "remove NAME...",
		Short: "Remove members for good",
		Long: `Remove members, and end their connections. tag:TAG stands for all that have a tag.
If any cannot be removed, none is. A removed key never works again, but the
machine can come back with any invite that is still open: see "tunneld invite list".`,
		Example: `  sudo tunneld members remove old-laptop
  sudo tunneld members remove pi nas tag:ci`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args)+len(tags) == 0 {
				return takes("NAME")(cmd, args)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, who []string) error {
			for _, tag := range tags {
				who = append(who, "tag:"+strings.TrimPrefix(tag, "tag:"))
			}
			if len(who) == 1 && !strings.HasPrefix(strings.ToLower(who[0]), "tag:") {
				return ask(a, cmd, api.RemoveMember, api.MemberRequest{Member: who[0]}, func(p *printer, m api.Listing) {
					a.printRemoved(cmd.Context(), p, m.Review, m)
				})
			}
			return ask(a, cmd, api.RemoveMembers, api.RemoveMembersRequest{Members: who}, func(p *printer, list api.Members) {
				a.printRemoved(cmd.Context(), p, list.Review, list.Members...)
			})
		},
	}
	cmd.Flags().StringSliceVar(&tags, "tag", nil, "remove every member that has this `TAG`")
	return cmd
}

func (a *app) printRemoved(ctx context.Context, p *printer, review *api.Review, members ...api.Listing) {
	for _, m := range members {
		p.line("Removed %s (%s).", m.Name, m.IPv4)
	}
	if review != nil {
		printReview(p, *review)
	}
	if slices.ContainsFunc(members, func(m api.Listing) bool { return m.Gateway == "" }) { // a guest cannot use an invite
		p.paragraph(a.waysBack(ctx)...)
	}
}

// waysBack warns of the invites that would admit a removed machine again.
func (a *app) waysBack(ctx context.Context) []string {
	const mostNamed = 5
	list, err := api.ListInvites.Call(ctx, a.client(), api.None{})
	if err != nil {
		return []string{"The machine can come back with any invite that is still open: see `tunneld invite list`."}
	}
	var open, ways []string
	for _, invite := range list.Invites {
		switch {
		case invite.State != api.InviteOpen:
		case invite.Needs == "":
			open = append(open, invite.ID)
		case invite.Needs == api.CredentialSignIn:
			ways = []string{"Anyone who is allowed can sign in anew, except those whom `tunneld users remove` keeps out."}
		}
	}
	switch {
	case len(open) == 0:
		return ways
	case len(open) == 1:
		return append(ways, fmt.Sprintf("Invite %s is still open, and the machine can come back if it has it. "+
			"To prevent that, run `tunneld invite revoke %[1]s`.", open[0]))
	case len(open) > mostNamed:
		open = append(open[:mostNamed], fmt.Sprint(len(open)-mostNamed, " more"))
	}
	return append(ways, fmt.Sprintf("These invites are still open, and the machine can come back if it has one: %s. "+
		"See `tunneld invite list`, and close them with `tunneld invite revoke ID`.", strings.Join(open, ", ")))
}

func (a *app) membersRenameCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rename NAME NEW",
		Short:   "Give a member another name",
		Long:    "Give a member another name. It keeps its addresses, and its rights under the policy.",
		Example: "  sudo tunneld members rename ubuntu-2 nas",
		Args:    takes("NAME", "NEW"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.RenameMember, api.MemberRequest{Member: args[0], Name: args[1]}, func(p *printer, m api.Listing) {
				p.line("%s is now named %s.", m.IPv4, m.Name)
				a.warnOfTests(m.FailingTests)
			})
		},
	}
}

func (a *app) membersTagCommand() *cobra.Command {
	var none bool
	cmd := &cobra.Command{
		Use:   "tag NAME TAG...",
		Short: "Replace a member's tags",
		Long:  "Give a member these tags in place of those that it has. A policy names them as tag:TAG.",
		Example: `  sudo tunneld members tag nas storage backup
  sudo tunneld members tag nas --clear`,
		Args: func(cmd *cobra.Command, args []string) error {
			if none || len(args) == 0 {
				return takes("NAME")(cmd, args)
			}
			if len(args) == 1 {
				return errors.New("missing TAG; --clear takes all tags away")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			tags := strings.Fields(strings.ReplaceAll(strings.Join(args[1:], " "), ",", " "))
			return ask(a, cmd, api.TagMember, api.MemberRequest{Member: args[0], Tags: tags}, func(p *printer, m api.Listing) {
				p.line("Tags of %s: %s.", m.Name, cmp.Or(strings.Join(m.Tags, ", "), "none"))
				a.warnOfTests(m.FailingTests)
			})
		},
	}
	cmd.Flags().BoolVar(&none, "clear", false, "take all tags away")
	return cmd
}
