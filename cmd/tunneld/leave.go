package main

import (
	"github.com/spf13/cobra"

	"tunneld/identity"
	"tunneld/internal/api"
)

func (a *app) leaveCommand() *cobra.Command {
	var req api.LeaveRequest
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Give up the membership",
		Long: `Tell the host, take the tunnel down, and forget the session and this machine's
key. If the host cannot be reached, the machine leaves all the same, and says
so. Coming back takes a new invite; "tunneld down" only pauses.

The host's key is the only one that can change the session. Save it with
"tunneld backup" before the host leaves.`,
		Example: "  sudo tunneld leave",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.Leave, req, func(p *printer, left api.Departure) {
				if left.Session == (identity.Session{}) {
					p.line("This machine is in no session.")
					return
				}
				p.line("This machine has left session %s.", left.Session)
				p.paragraph(left.Notices...)
			})
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "leave even as the host of a session that has other members")
	cmd.Flags().BoolVar(&req.Local, "local", false, "do not tell the host: for a cloned machine whose original stays a member")
	return cmd
}
