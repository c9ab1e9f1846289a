package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

// maxReplies is how many of the latest replies --json lists.
const maxReplies = 1000

// A pingReport is the last reply, and the run that led to it.
type pingReport struct {
	*api.Pong
	Sent     int        `json:"sent"`
	Received int        `json:"received"`
	Replies  []api.Pong `json:"replies"`
}

func (a *app) pingCommand() *cobra.Command {
	var (
		limit    int
		interval time.Duration
	)
	cmd := &cobra.Command{
		Use:   "ping PEER",
		Short: "Probe a peer, and watch the path to it improve",
		Long: `Probe a peer's daemon, and show the path and the round trip of each reply. The
first may come through the relay while a direct path is being opened.

PEER is a name, a virtual address or an ID. The exit status is 0 if any reply
came. With --json, one document is printed at the end. Any local user may run
this command.`,
		Example: `  tunneld ping nas
  tunneld ping 10.201.0.3 --count 1 --json`,
		Args: takes("PEER"),
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := a.ping(cmd.Context(), args[0], limit, interval)
			if err != nil {
				return err
			}
			if err := report(a, run, printPingSummary); err != nil || run.Received > 0 {
				return err
			}
			return fmt.Errorf("no reply from %s; `tunneld status` shows whether it is online", args[0])
		},
	}
	cmd.Flags().VarP(parsed(&limit, "4", between(0, math.MaxInt32)), "count", "c", "`number` of pings, or 0 to go on until interrupted")
	cmd.Flags().VarP(parsed(&interval, "1s", parseDuration), "interval", "i", "`time` between pings")
	return cmd
}

// ping counts a ping that times out as lost. Any other error ends the run.
func (a *app) ping(ctx context.Context, peer string, limit int, interval time.Duration) (pingReport, error) {
	run := pingReport{Replies: []api.Pong{}}
	for {
		next := time.After(interval)
		pong, err := api.Ping.Call(ctx, a.client(), api.PingRequest{Peer: peer})
		switch {
		case ctx.Err() != nil:
			return run, nil
		case err == nil:
			run.add(pong)
			a.progress("reply from %s (%s): %s, %s", pong.Peer.Name, pong.Peer.IPv4, route(pong), milliseconds(pong.RTTms))
		case api.CodeOf(err) == api.CodeTimeout:
			a.progress("%s", err)
		default:
			return run, err
		}
		if run.Sent++; run.Sent == limit {
			return run, nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return run, nil
		}
	}
}

func (r *pingReport) add(pong api.Pong) {
	r.Pong = &pong
	r.Received++
	if r.Replies = append(r.Replies, pong); len(r.Replies) > maxReplies {
		r.Replies = r.Replies[1:]
	}
}

func route(pong api.Pong) string {
	if pong.Via != "" {
		return relayText(pong.Via)
	}
	return strings.TrimSpace(string(pong.Path) + " " + pong.Endpoint)
}

func printPingSummary(p *printer, run pingReport) {
	p.paragraph(fmt.Sprintf("%d of %s answered.", run.Received, count(run.Sent, "ping")))
	if run.Pong != nil && run.Reason != "" {
		p.line("%s", explainPath(run.Peer.Name, run.Path, run.Reason))
	}
	if run.Pong != nil && run.Policy != "" {
		p.line("%s", run.Policy)
	}
}
