package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) statusCommand() *cobra.Command {
	var (
		watch, all, wait bool
		timeout          time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show who is there, by which path, and why",
		Long: `Show this machine, and each peer with the path that traffic to it takes:

  direct       straight to the address shown
  relay        through a rendezvous or the member named, encrypted end to end
  idle         online, with no traffic lately; a path opens on first use
  unreachable  tried, with no answer
  unknown      in a large session, its servers did not say whether it is online
  guest        a WireGuard app; only its gateway knows whether it is connected

Below the table is why a path is not direct, and what would fix it. Any local
user may run this command.

Of more than 40 peers, a terminal is shown those in use first, and a count of
the rest. --all, --json and a pipe list every one.

--watch adds each peer's rates, and looks again every second until interrupted.
It redraws a terminal. Elsewhere it prints one block after another, or with
--json one line each time.

--wait first waits until the tunnel works, and for the daemon to start if need
be. It fails, with the reason, once --timeout has passed.`,
		Example: `  tunneld status
  tunneld status --watch
  tunneld status --wait --timeout 5m
  tunneld status --json | jq -r '.peers[] | select(.online) | .ipv4'`,
		Args: takes(),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("timeout") && !wait {
				return errors.New("--timeout needs --wait")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wait {
				if err := a.awaitReady(cmd.Context(), timeout); err != nil {
					return err
				}
			}
			if watch {
				return a.watch(cmd.Context())
			}
			status, err := api.GetStatus.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			rows := maxRows
			if all || a.stdout.size == nil {
				rows = len(status.Peers)
			}
			return report(a, status, func(p *printer, status api.Status) { printStatus(p, status, rows) })
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing the status, with rates")
	cmd.Flags().BoolVar(&all, "all", false, "list every peer, however many (--watch fits the terminal instead)")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the tunnel works")
	cmd.Flags().Var(parsed(&timeout, "1m", parseDuration), "timeout", "longest `time` to --wait")
	return cmd
}

func printStatus(p *printer, status api.Status, rows int) {
	p.line("%s", headline(status))
	if status.State == api.StateUp && len(status.Peers) > 0 {
		printPeers(p, status.Peers, rows)
	}
	if status.State == api.StateUp {
		p.paragraph(modeLines(status)...)
	}
	if status.State == api.StateNew && status.Waiting == "" {
		p.line("Host one with `sudo tunneld up --host`, or join one with `sudo tunneld up INVITE`.")
	}
	p.paragraph(remarks(status)...)
}

func headline(status api.Status) string {
	switch self := status.Self; status.State {
	case api.StateNew:
		return "This machine is in no session."
	case api.StateRemoved:
		return self.Name + "  removed"
	case api.StateUp:
		return fmt.Sprintf("%s  %s  up, %s", self.Name, self.IPv4, attendance(status.Peers))
	default:
		return fmt.Sprintf("%s  %s  %s, with %s", self.Name, self.IPv4, status.State, count(len(status.Peers), "peer"))
	}
}

func attendance(peers []api.Peer) string {
	if len(peers) == 0 {
		return "no peers yet"
	}
	online, unknown := 0, 0
	for _, peer := range peers {
		if peer.Online {
			online++
		} else if peer.Unknown {
			unknown++
		}
	}
	if unknown > 0 {
		return fmt.Sprintf("%d of %s online, %d unknown", online, count(len(peers), "peer"), unknown)
	}
	return fmt.Sprintf("%d of %s online", online, count(len(peers), "peer"))
}

func printPeers(p *printer, peers []api.Peer, limit int) {
	peers, others := foremost(peers, limit)
	rows := make([][]cell, len(peers))
	for i, peer := range peers {
		rows[i] = []cell{{text: peer.Name}, {text: peer.IPv4.String()}, pathCell(peer), rttCell(peer)}
	}
	p.line("")
	p.table([]string{"NAME", "ADDRESS", "PATH", "RTT"}, rows)
	if others != "" {
		p.line("%s; --all lists them", others)
	}
}

func rttCell(peer api.Peer) cell {
	if peer.Online && peer.RTTms > 0 {
		return cell{text: milliseconds(peer.RTTms)}
	}
	return cell{}
}

func pathCell(peer api.Peer) cell {
	switch {
	case peer.Inactive != "":
		return cell{inactivityText(peer.Inactive), yellow}
	case peer.Unknown && peer.Path != api.PathUnreachable:
		return cell{"unknown", faint}
	case !peer.Online && peer.LastSeen.IsZero():
		return cell{"offline", faint}
	case !peer.Online:
		return cell{"offline for " + roughly(time.Since(peer.LastSeen)), faint}
	case peer.Path == api.PathDirect:
		return cell{"direct " + peer.Endpoint, green}
	case peer.Path == api.PathGuest && peer.Endpoint != "":
		return cell{"guest " + peer.Endpoint, green}
	case peer.Path == api.PathGuest:
		return cell{text: "guest of " + peer.Gateway}
	case peer.Path == api.PathRelay:
		return cell{relayText(peer.Via), yellow}
	case peer.Path == api.PathUnreachable:
		return cell{"unreachable", red}
	default:
		return cell{text: string(peer.Path)}
	}
}

// remarks are the sentences under the table.
func remarks(status api.Status) (lines []string) {
	if status.State == api.StateUp {
		lines = explainPaths(status.Peers)
	}
	var homes []string
	for _, server := range status.Servers {
		if server.Home {
			homes = append(homes, server.Address)
		}
		if !server.Connected && status.State == api.StateUp {
			reason := cmp.Or(server.Error, "no answer yet")
			lines = append(lines, sentence(fmt.Sprintf("The rendezvous at %s is not connected: %s", server.Address, reason)))
		} else if server.TCP {
			lines = append(lines, fmt.Sprintf("The rendezvous at %s is reached by TCP, since UDP does not get through to it.", server.Address))
		}
	}
	if len(homes) > 0 {
		lines = append(lines, fmt.Sprintf("This machine's home servers are at %s.", strings.Join(homes, " and ")))
	}
	if status.State == api.StateDown && len(status.Notices) == 0 {
		lines = append(lines, "Bring it up with `sudo tunneld up`.")
	}
	if exit := status.ExitNode; exit != nil && exit.Problem == "" && status.State == api.StateUp {
		lines = append(lines, fmt.Sprintf("Traffic to the internet goes through %s%s.", exit.Name, pickedNote(exit)))
	}
	lines = append(lines, relayingLines(status.Relaying)...)
	lines = append(lines, choiceLines(status.RouteChoices)...)
	if status.Waiting != "" {
		lines = append(lines, sentence("Not ready: "+status.Waiting))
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
