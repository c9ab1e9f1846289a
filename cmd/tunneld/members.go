package main

import (
	"cmp"
	"errors"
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
		Long: `List the session's members. On the host, the commands below change them. They
take a member's name, address or ID.`,
		Example: `  tunneld members
  sudo tunneld members remove old-laptop`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListMembers, api.None{}, printMembers)
		},
	}
	cmd.AddCommand(a.membersRemoveCommand(), a.membersRenameCommand(), a.membersTagCommand())
	return cmd
}

func printMembers(p *printer, list api.Members) {
	var rows [][]cell
	for _, m := range list.Members {
		note := ""
		switch {
		case m.Host:
			note = "host"
		case m.Ephemeral:
			note = "ephemeral"
		case m.Gateway != "":
			note = "guest of " + m.Gateway
		}
		rows = append(rows, plainCells(m.Name, m.IPv4.String(), m.ID.Short(), m.Joined.Local().Format(time.DateOnly), strings.Join(m.Tags, ","), note))
	}
	p.table([]string{"NAME", "ADDRESS", "ID", "JOINED", "TAGS", "KIND"}, rows)
}

func plainCells(texts ...string) (row []cell) {
	for _, text := range texts {
		row = append(row, cell{text: text})
	}
	return row
}

func (a *app) membersRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a member for good",
		Long: `Remove a member, and end its connections. Its key never works again, but the
machine can come back with any invite that is still open: see "tunneld invite list".`,
		Example: "  sudo tunneld members remove old-laptop",
		Args:    takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.RemoveMember, api.MemberRequest{Member: args[0]}, func(p *printer, m api.Listing) {
				p.line("Removed %s (%s).", m.Name, m.IPv4)
			})
		},
	}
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
			})
		},
	}
	cmd.Flags().BoolVar(&none, "clear", false, "take all tags away")
	return cmd
}

func (a *app) logCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "log",
		Short: "Show who was admitted or removed, and what changed, when",
		Long: `Show the changes to the session, the oldest first. The host has them all, and
other members at least the last 500. Times come from the host's clock.`,
		Example: "  sudo tunneld log",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.GetLog, api.None{}, func(p *printer, log api.Log) {
				var rows [][]cell
				for _, e := range log.Events {
					rows = append(rows, plainCells(e.Time.Local().Format(time.DateTime), e.Kind, e.Name, e.Detail))
				}
				p.table([]string{"TIME", "EVENT", "MEMBER", "DETAIL"}, rows)
			})
		},
	}
}
