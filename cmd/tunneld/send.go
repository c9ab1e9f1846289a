package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/files/transfer"
)

const (
	// sendPatience is how long send waits for a receiver, at first and after an interruption.
	sendPatience = time.Minute
	retryPause   = 300 * time.Millisecond
)

// A delivery is the result of send and of receive.
type delivery struct {
	api.Partner
	transfer.Totals
}

func (a *app) sendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "send FILE... [USER@]PEER",
		Short: "Send files and folders to a member",
		Long: `Send files and folders to a member that runs "tunneld receive", waiting up to a
minute for it to do so. Without USER, they go to the user who has waited longest.

An interrupted transfer resumes, by itself or when the same command is run again.
Symlinks and devices inside folders are left out, with a warning. A control
character in a name is sent as "_", with a warning too.`,
		Example: `  tunneld send report.pdf photos/ laptop
  tunneld send dump.sql postgres@db1`,
		Args: func(cmd *cobra.Command, args []string) error {
			return takes("FILE", "PEER")(cmd, args[:min(len(args), 2)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			last := len(args) - 1
			req := api.SendRequest{Peer: args[last]}
			if at := strings.LastIndex(req.Peer, "@"); at >= 0 {
				req.User, req.Peer = req.Peer[:at], req.Peer[at+1:]
			}
			source, err := transfer.Scan(args[:last])
			if err != nil {
				return err
			}
			for _, path := range source.Skipped {
				a.stderr.line("Leaving out %s, which is neither a file nor a folder.", path)
			}
			for _, r := range source.Renamed {
				a.stderr.line("Sending %q as %q, since a receiver would refuse its name.", r.From, r.To)
			}
			sent, err := a.send(cmd.Context(), source, req)
			if err != nil {
				return err
			}
			return report(a, sent, func(p *printer, d delivery) {
				p.line("Sent %s to %s@%s.", describeTotals(d.Totals), d.User, d.Peer)
			})
		},
	}
}

func (a *app) send(ctx context.Context, source *transfer.Source, req api.SendRequest) (d delivery, err error) {
	for resuming := false; ; resuming = true {
		var stream *api.Stream
		if stream, d.Partner, err = a.awaitReceiver(ctx, req, resuming); err != nil {
			return d, err
		}
		req.User = d.User // nobody else gets the rest
		d.Totals, err = a.attempt(ctx, stream, func(progress func(transfer.Totals)) (transfer.Totals, error) {
			return source.Send(stream, progress)
		})
		if refusal, ok := errors.AsType[transfer.Refusal](err); ok {
			return d, fmt.Errorf("%s did not take the files: %w", d.Peer, refusal)
		} else if !resumable(err) {
			return d, err
		}
		a.stderr.line("Interrupted (%v). Trying to resume.", err)
	}
}

// awaitReceiver outwaits a missing receiver and, when resuming, a missing daemon or peer.
func (a *app) awaitReceiver(ctx context.Context, req api.SendRequest, resuming bool) (*api.Stream, api.Partner, error) {
	deadline := time.Now().Add(sendPatience)
	for told := resuming; ; told = true {
		stream, partner, err := api.Send.Open(ctx, a.client(), req)
		switch code := api.CodeOf(err); {
		case err == nil, code == api.CodePolicy, code != api.CodeNoReceiver && !resuming:
			return stream, partner, err
		case time.Now().After(deadline):
			return nil, partner, fmt.Errorf("gave up after a minute: %w", err)
		case !told:
			a.stderr.line("Waiting up to a minute for %s to run `tunneld receive DIR`.", strings.TrimPrefix(req.User+"@"+req.Peer, "@"))
		}
		if !task.Sleep(ctx, retryPause) {
			return nil, partner, ctx.Err()
		}
	}
}

// attempt runs one end of a transfer under a progress bar, and closes the stream.
func (a *app) attempt(ctx context.Context, stream *api.Stream, run func(func(transfer.Totals)) (transfer.Totals, error)) (transfer.Totals, error) {
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	bar := newProgressBar(a.stderr)
	defer bar.clear()
	totals, err := run(bar.show)
	if err != nil && ctx.Err() != nil {
		return totals, ctx.Err()
	}
	_ = stream.CloseWrite() // so that a last receipt is delivered
	return totals, err
}

func resumable(err error) bool {
	return transfer.IsInterruption(err) && api.CodeOf(err) != api.CodePolicy
}
