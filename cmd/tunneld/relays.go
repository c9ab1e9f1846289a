package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

func (a *app) relaysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relays",
		Short: "List, add and remove the members that relay for others",
		Long: `List the members that pass on the traffic of those with no direct path. Each pair
uses the relay or rendezvous with the lowest round trip. A relay cannot read what
it carries. On a full admin, the commands below change the list.`,
		Example: "  tunneld relays",
		Args:    noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListRelays, api.None{}, printRelays)
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "add NAME",
		Short: "Make a member a relay",
		Long: `Make a member a relay, and record where it is, so that others find it with no
rendezvous. For one that relays already, record that afresh.

Choose a machine that stays on, with a public address or a forwarded UDP port.
Its owner can bound the traffic with "tunneld set --relay-limit".`,
		Example: "  sudo tunneld relays add hub",
		Args:    takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.AddRelay, api.RelayRequest{Member: args[0]}, printRelays)
		},
	}, &cobra.Command{
		Use:   "remove NAME",
		Short: "Have a member relay no more",
		Long: `Have a member relay no more. It stays a member, and the pairs that used it move to
another relay or a rendezvous, if there is one.`,
		Example: "  sudo tunneld relays remove hub",
		Args:    takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.RemoveRelay, api.RelayRequest{Member: args[0]}, printRelays)
		},
	})
	return cmd
}

func printRelays(p *printer, list api.Relays) {
	var rows [][]cell
	for _, relay := range list.Relays {
		state := cell{"offline", red}
		if relay.Inactive != "" {
			state = cell{inactivityText(relay.Inactive), yellow}
		} else if relay.Online {
			state = cell{"online", green}
		}
		var addresses []string
		for _, addr := range relay.Addresses {
			addresses = append(addresses, addr.String())
		}
		peers := relay.Peers
		if more := len(peers) - maxNamed; more > 1 {
			peers = append(peers[:maxNamed], fmt.Sprintf("%d more", more))
		}
		rows = append(rows, append(plainCells(relay.Name, strings.Join(addresses, ", ")), state, cell{text: strings.Join(peers, ", ")}))
	}
	if len(rows) > 0 {
		p.table(withoutEmpty([]string{"NAME", "ADDRESSES", "STATE", "USED FOR"}, rows, "USED FOR"))
	} else {
		p.line("No member relays. A full admin can name one with `sudo tunneld relays add NAME`.")
	}
	p.paragraph(list.Notices...)
}

// relayText names the way of a relayed path.
func relayText(via string) string {
	if via == "" {
		return "relay"
	}
	return "relay via " + via
}

// relayingLines say what this machine has carried for others.
func relayingLines(r *api.Relaying) (lines []string) {
	if r == nil {
		return nil
	}
	lines = append(lines, fmt.Sprintf("This machine is a relay, and has carried %s since its daemon started.", humanize.Bytes(r.Bytes)))
	if r.Dropped > 0 {
		lines = append(lines, fmt.Sprintf("Its limit of %s has dropped %s; `sudo tunneld set --relay-limit RATE` changes it.",
			settings.Rate(r.Limit), count(int(r.Dropped), "packet")))
	}
	return lines
}
