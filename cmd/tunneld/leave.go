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
		Long: `Tell an admin, take the tunnel down, and forget the session and this machine's
key. If no admin can be reached, a member leaves all the same, and says so. Coming
back takes a new invite; "tunneld down" only pauses.

A full admin leaves only once another has taken over from it, and the host only
once there is also a recovery key. To move either to another machine, save it with
"tunneld backup", and leave with --force.`,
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
	cmd.Flags().BoolVar(&req.Force, "force", false, "as a full admin, leave at once and stay listed, even if the members depend on it")
	cmd.Flags().BoolVar(&req.Local, "local", false, "tell no admin: for a cloned machine whose original stays a member")
	return cmd
}
