package main

import (
	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Take the tunnel down, keeping the membership",
		Long: `Remove the interface and stop talking to peers and servers. The machine keeps
its membership and addresses, and stays down, across restarts too, until
"tunneld up". The daemon keeps running.

This also lifts an exit node's block on the internet, even if the daemon has died.`,
		Example: "  sudo tunneld down",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := api.Down.Call(cmd.Context(), a.client(), api.None{})
			if api.CodeOf(err) == api.CodeNoDaemon {
				status, err = a.release(cmd.Context(), false, err)
			}
			if err != nil {
				return err
			}
			return report(a, status, printDown)
		},
	}
}

func printDown(p *printer, status api.Status) {
	if status.State == api.StateNew || status.State == api.StateRemoved {
		p.line("This machine is in no session, so nothing was up.")
		return
	}
	p.line("%s is down. `tunneld up` brings it back as %s.", status.Self.Name, status.Self.IPv4)
}
