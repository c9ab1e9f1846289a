package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) eventsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "events",
		Short: "Follow changes to members, paths and the policy",
		Long: `Print the daemon's state, and then a line for each change, until interrupted.
With --json each line is one object. Any local user may run this command.

It fails if the daemon stops, or if its output is read so slowly that something
was missed. "tunneld log" has the changes of the past.`,
		Example: `  tunneld events
  tunneld events --json | jq -r 'select(.kind == "member_joined") | .member.name'`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			for event, err := range api.WatchEvents.Follow(cmd.Context(), a.client()) {
				switch {
				case cmd.Context().Err() != nil:
					return nil
				case err != nil:
					return err
				case a.json:
					err = a.stdout.jsonLine(event)
				default:
					a.stdout.line("%s  %s", event.Time.Local().Format(time.TimeOnly), describeEvent(event))
				}
				if err := cmp.Or(err, a.stdout.err); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func describeEvent(e api.LiveEvent) string {
	switch kind := strings.TrimPrefix(string(e.Kind), "member_"); {
	case e.Ready != nil && *e.Ready:
		return "this machine is up and ready"
	case e.State == api.StateUp:
		return "this machine is up, and not ready"
	case e.State == api.StateNew:
		return "this machine is in no session"
	case e.State != "":
		return "this machine is " + string(e.State)
	case e.Member != nil:
		return e.Member.Name + " " + kind
	case e.Peer != nil:
		return e.Peer.Name + " " + pathCell(*e.Peer).text
	default:
		return kind + " changed"
	}
}
