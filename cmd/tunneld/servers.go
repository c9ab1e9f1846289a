package main

import (
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) serversCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "servers",
		Short: "List, add and remove the session's rendezvous servers",
		Long: `List the session's rendezvous servers. On a full admin, the commands below change
the list, and members follow it without a new invite.

In a large session a member keeps to two of them, its homes, and shows the
others as not needed. An admin is connected to all.`,
		Example: "  tunneld servers",
		Args:    noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListServers, api.None{}, printServers)
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "add LOCATOR",
		Short: "Add a rendezvous",
		Long: `Add the server that printed this locator, if it answers and accepts the session.
For a server that is listed already, take its addresses from the locator. One that
was rebuilt with a new key replaces its former self.

On another member, fetch the roster from a server that an admin has added. That is
for a member which knows no working server, and so has not heard of it.`,
		Example: "  sudo tunneld servers add LOCATOR",
		Args:    takes("LOCATOR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.AddServer, api.ServerRequest{Server: args[0]}, printServers)
		},
	}, &cobra.Command{
		Use:   "remove SERVER",
		Short: "Drop a rendezvous",
		Long: `Drop a server, given its ID, address or locator, or "embedded" for the one inside
the host. Add its successor first, and let members that are offline hear of that:
one that knows no working server must reach the host or a peer directly.`,
		Example: `  sudo tunneld servers remove embedded
  sudo tunneld servers remove 203.0.113.7`,
		Args: takes("SERVER"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.RemoveServer, api.ServerRequest{Server: args[0]}, printServers)
		},
	})
	return cmd
}

func printServers(p *printer, list api.Servers) {
	var rows [][]cell
	for _, s := range list.Servers {
		state, addresses := cell{"not connected", red}, strings.Join(s.Addresses, ", ")
		if s.Connected {
			state = cell{"connected", green}
		} else if s.Spare {
			state = cell{"not needed", faint}
		}
		if s.Home {
			state.text += ", home"
		}
		if s.Embedded {
			addresses += " (embedded)"
		}
		rows = append(rows, append(plainCells(s.ID.Short(), addresses), state))
	}
	if len(rows) > 0 {
		p.table([]string{"ID", "ADDRESSES", "STATE"}, rows)
	}
	for _, notice := range list.Notices {
		p.line("%s", notice)
	}
}
