package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show who is there, by which path, and why",
		Long: `Show this machine, and each peer with the path that traffic to it takes:

  direct       straight to the address shown
  relay        through a rendezvous, still encrypted from end to end
  idle         online, with no traffic lately; a path opens on first use
  unreachable  tried, with no answer

Below the table is why a path is not direct, and what would fix it. Any local
user may run this command.`,
		Example: `  tunneld status
  tunneld status --json | jq -r '.peers[] | select(.online) | .ipv4'`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := api.GetStatus.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			return report(a, status, printStatus)
		},
	}
}

func printStatus(p *printer, status api.Status) {
	switch status.State {
	case api.StateNew:
		p.line("This machine is in no session.")
		p.line("Host one with `sudo tunneld up --host`, or join one with `sudo tunneld up INVITE`.")
	case api.StateRemoved:
		p.line("%s  removed", status.Self.Name)
	case api.StateUp:
		p.line("%s  %s  up, %s", status.Self.Name, status.Self.IPv4, attendance(status.Peers))
		printPeers(p, status.Peers)
	default:
		p.line("%s  %s  %s, with %s", status.Self.Name, status.Self.IPv4, status.State, count(len(status.Peers), "peer"))
	}
	p.paragraph(remarks(status)...)
}

func attendance(peers []api.Peer) string {
	if len(peers) == 0 {
		return "no peers yet"
	}
	online := 0
	for _, peer := range peers {
		if peer.Online {
			online++
		}
	}
	return fmt.Sprintf("%d of %s online", online, count(len(peers), "peer"))
}

func printPeers(p *printer, peers []api.Peer) {
	if len(peers) == 0 {
		return
	}
	rows := make([][]cell, len(peers))
	for i, peer := range peers {
		rows[i] = []cell{{text: peer.Name}, {text: peer.IPv4.String()}, pathCell(peer)}
		if peer.Online && peer.RTTms > 0 {
			rows[i] = append(rows[i], cell{text: milliseconds(peer.RTTms)})
		}
	}
	p.line("")
	p.table([]string{"NAME", "ADDRESS", "PATH", "RTT"}, rows)
}

func pathCell(peer api.Peer) cell {
	switch {
	case !peer.Online && peer.LastSeen.IsZero():
		return cell{"offline", faint}
	case !peer.Online:
		return cell{"offline for " + roughly(time.Since(peer.LastSeen)), faint}
	case peer.Path == api.PathDirect:
		return cell{"direct " + peer.Endpoint, green}
	case peer.Path == api.PathRelay:
		return cell{"relay", yellow}
	case peer.Path == api.PathUnreachable:
		return cell{"unreachable", red}
	default:
		return cell{text: string(peer.Path)}
	}
}

// remarks are the sentences under the table.
func remarks(status api.Status) (lines []string) {
	for _, peer := range status.Peers {
		if peer.Reason != "" && status.State == api.StateUp {
			lines = append(lines, explainPath(peer.Name, peer.Path, peer.Reason))
		}
	}
	for _, server := range status.Servers {
		if !server.Connected && status.State == api.StateUp {
			reason := cmp.Or(server.Error, "no answer yet")
			lines = append(lines, sentence(fmt.Sprintf("The rendezvous at %s is not connected: %s", server.Address, reason)))
		}
	}
	if status.State == api.StateDown && len(status.Notices) == 0 {
		lines = append(lines, "Bring it up with `sudo tunneld up`.")
	}
	if exit := status.ExitNode; exit != nil && exit.Problem == "" && status.State == api.StateUp {
		lines = append(lines, fmt.Sprintf("Traffic to the internet goes through %s.", exit.Name))
	}
	return append(lines, status.Notices...)
}

func explainPath(name string, path api.Path, reason string) string {
	state := string(path)
	if path == api.PathRelay {
		state = "relayed"
	}
	return sentence(fmt.Sprintf("%s is %s: %s", name, state, reason))
}
