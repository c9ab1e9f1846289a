package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
)

// followInterval is how often `flows --follow` asks for news.
const followInterval = 250 * time.Millisecond

var flowHeadings = []string{"TIME", "FROM", "TO", "PORT", "VERDICT", "RULE", "SENT", "RECEIVED"}

func (a *app) flowsCommand() *cobra.Command {
	var (
		req    api.FlowsRequest
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "Show who reached what through this machine's tunnel",
		Long: `Show the flows that this machine has recorded since "tunneld set --flow-log",
the oldest first. A flow shows when it begins, and its bytes when it ends.
With --follow and --json, each flow is one line.`,
		Example: `  sudo tunneld flows --port tcp:5432 --since 24h
  sudo tunneld flows --user ann@example.com --verdict denied
  sudo tunneld flows --follow --json`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := api.ListFlows.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			if !list.Recording {
				a.stderr.line("The flow log is off; turn it on with `sudo tunneld set --flow-log`.")
			}
			if follow {
				return a.followFlows(cmd.Context(), req, list)
			}
			a.noteMissingFlows(list)
			return report(a, list, printFlows)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "go on showing flows as they begin and end")
	flags.StringVar(&req.Member, "member", "", "only flows from or to this `name` or address")
	flags.StringVar(&req.User, "user", "", "only flows from or to the machines of the user with this `email`")
	flags.StringVar(&req.Port, "port", "", "only flows to this `port`, such as tcp:22, 53, icmp or files")
	flags.Var(parsed(&req.Verdict, "", parseFlowVerdict), "verdict", "only flows with this `verdict`: allowed or denied")
	flags.Var(parsed(&req.Since, "", parseSince), "since", "only flows that began or ended since this `time`, such as 2h or \"2026-03-01 14:30\"")
	flags.Var(parsed(&req.Limit, strconv.Itoa(api.DefaultFlows), between(1, api.MaxFlows)), "limit", "show only the latest `N` flows")
	return cmd
}

func parseFlowVerdict(text string) (api.FlowVerdict, error) {
	verdict := api.FlowVerdict(strings.ToLower(text))
	if verdict != api.FlowAllowed && verdict != api.FlowDenied {
		return "", errors.New("want allowed or denied")
	}
	return verdict, nil
}

func parseSince(text string) (time.Time, error) {
	if ago, err := parseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	var at moment
	if at.Set(text) != nil || at.Time.IsZero() {
		return time.Time{}, errors.New(`want a time such as 30m, 7d or "2026-03-01 14:30"`)
	}
	return at.Time, nil
}

// followFlows shows list, and then all news until ctx ends, through any absence of the daemon.
func (a *app) followFlows(ctx context.Context, req api.FlowsRequest, list api.Flows) error {
	a.progress("%s", flowLine(flowHeadings))
	req.Limit = api.MaxFlows
	for lost := false; ; {
		a.noteMissingFlows(list)
		for _, f := range list.Flows {
			if !a.json {
				a.stdout.line("%s", flowLine(flowFields(f)))
			} else if err := a.stdout.jsonLine(f); err != nil {
				return err
			}
		}
		req.After = max(req.After, list.Cursor)
		if a.stdout.err != nil || !task.Sleep(ctx, followInterval) {
			return a.stdout.err
		}
		var err error
		if list, err = api.ListFlows.Call(ctx, a.client(), req); api.CodeOf(err) == api.CodeDenied {
			return err
		}
		if err != nil && !lost && ctx.Err() == nil {
			a.stderr.line("Still trying: %v", err)
		}
		lost = err != nil
	}
}

func (a *app) noteMissingFlows(list api.Flows) {
	if list.More {
		a.stderr.line("Earlier flows are left out; raise --limit, or narrow the search.")
	}
	if list.Skipped > 0 {
		a.stderr.line("The log skipped %s in this time.", count(int(list.Skipped), "record"))
	}
}

func printFlows(p *printer, list api.Flows) {
	rows := make([][]cell, len(list.Flows))
	for i, f := range list.Flows {
		rows[i] = plainCells(flowFields(f)...)
	}
	p.table(flowHeadings, rows)
}

// flowLine has fixed widths, since the rows to come are unknown.
func flowLine(fields []string) string {
	var line strings.Builder
	for i, width := range []int{19, 24, 24, 9, 7, 4, 8, 8} {
		fmt.Fprintf(&line, "%-*s  ", width, fields[i])
	}
	return strings.TrimRight(line.String(), " ")
}

func flowFields(f api.Flow) []string {
	rule, sent, received := "-", "-", "-"
	if f.Rule > 0 {
		rule = strconv.Itoa(f.Rule)
	}
	if !f.Ended.IsZero() {
		sent, received = humanize.Bytes(f.Sent), humanize.Bytes(f.Received)
	}
	return []string{
		f.Time.Local().Format(time.DateTime), flowEnd(f.From, f.FromUser), flowEnd(f.To, f.ToUser), f.Port, string(f.Verdict), rule, sent, received,
	}
}

func flowEnd(name, user string) string {
	if user == "" {
		return name
	}
	return name + " (" + user + ")"
}
