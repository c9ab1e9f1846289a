package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) usersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "users",
		Short: "List people and their machines, and remove a leaver",
		Long: `List the people of the session with their machines, and those who are kept out.
A machine has a user if it signed in, or came by "tunneld invite --user".`,
		Example: `  tunneld users
  sudo tunneld users remove sam@example.com`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListUsers, api.None{}, printUsers)
		},
	}
	cmd.AddCommand(a.usersAllowCommand(), a.usersRemoveCommand())
	return cmd
}

// parseOwner refuses what `users remove` would later miss: nobody, a list or a pattern.
func parseOwner(text string) (string, error) {
	if text == "" || strings.ContainsAny(text, ",*") {
		return "", errors.New("want one person's address, such as name@example.com")
	}
	return text, nil
}

func printUsers(p *printer, list api.Users) {
	var rows [][]cell
	for _, user := range list.Users {
		for _, m := range user.Machines {
			rows = append(rows, plainCells(user.User, m.Name, m.IPv4.String(), accessText(m.Member), strings.Join(m.Groups, ",")))
		}
	}
	if len(rows) == 0 {
		p.line("No member has a user. `tunneld invite --user EMAIL` gives one to the machine that joins.")
	} else {
		p.table([]string{"USER", "MACHINE", "ADDRESS", "ACCESS", "GROUPS"}, rows)
	}
	if len(list.KeptOut) > 0 {
		p.paragraph(fmt.Sprintf("Kept out: %s.", strings.Join(list.KeptOut, ", ")))
	}
}

func (a *app) usersRemoveCommand() *cobra.Command {
	var req api.UserRequest
	cmd := &cobra.Command{
		Use:   "remove EMAIL",
		Short: "Remove all of a person's machines, and keep that person out",
		Long: `Remove a person's machines and guests for good, and revoke the invites made for
them. They cannot sign in or be invited until "tunneld users allow". If one of
their machines is an admin, run "tunneld admins remove" first. This moves the
session to level 2.`,
		Example: "  sudo tunneld users remove sam@example.com",
		Args:    takes("EMAIL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.User = args[0]
			return ask(a, cmd, api.RemoveUser, req, func(p *printer, removed api.RemovedUser) {
				if len(removed.Members) == 0 {
					p.line("%s has no machine here; check the spelling against `tunneld users`.", removed.User)
				}
				for _, id := range removed.Invites {
					p.line("Revoked invite %s.", id)
				}
				p.line("%s is kept out until `tunneld users allow %[1]s`.", removed.User)
				a.printRemoved(cmd.Context(), p, nil, removed.Members...)
			})
		},
	}
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func (a *app) usersAllowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "allow EMAIL",
		Short:   "Let a person who was removed join again",
		Long:    "Let a person sign in or be invited again. The machines that were removed must join anew.",
		Example: "  sudo tunneld users allow sam@example.com",
		Args:    takes("EMAIL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.AllowUser, api.UserRequest{User: args[0]}, func(p *printer, _ api.Users) {
				p.line("%s may join again.", strings.TrimSpace(args[0]))
			})
		},
	}
}

func (a *app) whoisCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "whois ADDRESS",
		Short: "Name the member and the person behind an address",
		Long: `Name the member that has a virtual address, with its user, tags and groups. The
address may have a port, as a web server gives it. The exit status is 1 if no
member has it. Any local user may run this command.`,
		Example: `  tunneld whois 10.201.0.7
  tunneld whois 10.201.0.7:51234 --json | jq -r .user`,
		Args: takes("ADDRESS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.WhoIs, api.WhoIsRequest{Address: args[0]}, printIdentity)
		},
	}
}

func printIdentity(p *printer, who api.Identity) {
	p.line("Name:    %s", who.Name)
	p.line("User:    %s", cmp.Or(who.User, "none"))
	p.line("Tags:    %s", cmp.Or(strings.Join(who.Tags, ", "), "none"))
	p.line("Groups:  %s", cmp.Or(strings.Join(who.Groups, ", "), "none"))
	if who.Gateway != "" {
		p.line("Gateway: %s", who.Gateway)
	}
	if who.Inactive != "" {
		p.line("Access:  %s", inactivityText(who.Inactive))
	}
}
