package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/files/transfer"
)

// receivePatience is how long receive waits for an interrupted sender.
const receivePatience = 5 * time.Minute

func (a *app) receiveCommand() *cobra.Command {
	var req api.ReceiveRequest
	cmd := &cobra.Command{
		Use:   "receive DIR",
		Short: "Take one transfer from a member",
		Long: `Wait for a member to run "tunneld send", put its files in DIR, and exit. DIR is made
if it is missing. Nothing is written outside it or over an existing file.

Files get their names only when all are whole. Until then they are in a hidden
folder in DIR, from which an interrupted transfer resumes.`,
		Example: `  tunneld receive ~/Downloads
  tunneld receive --from laptop .`,
		Args: takes("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			place, err := api.CheckReceive.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			dir, err := openInbox(args[0])
			if err != nil {
				return fmt.Errorf("cannot receive into %s: %w", args[0], err)
			}
			defer dir.Close()
			a.stderr.line("%s", describePlace(place))
			received, err := a.receive(cmd.Context(), dir, req)
			if err != nil {
				return err
			}
			return report(a, received, func(p *printer, d delivery) {
				p.line("Received %s from %s into %s.", describeTotals(d.Totals), d.Peer, args[0])
			})
		},
	}
	cmd.Flags().StringVar(&req.From, "from", "", "take files only from this `member`")
	return cmd
}

func openInbox(path string) (*os.Root, error) {
	if err := os.MkdirAll(path, 0o777); err != nil { //nolint:gosec // the user's umask applies
		return nil, err
	}
	dir, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	if err := transfer.CheckWritable(dir); err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

func describePlace(p api.Place) string {
	switch {
	case p.Named:
		return fmt.Sprintf("Waiting for `tunneld send FILE %s`. A service's account gets only what is sent to it by name.", p.Address)
	case p.Behind != "":
		return fmt.Sprintf("Waiting for `tunneld send FILE %s`. A receive by %s is ahead in line.", p.Address, p.Behind)
	}
	return fmt.Sprintf("Waiting for `tunneld send FILE %s`.", p.Address)
}

func (a *app) receive(ctx context.Context, dir *os.Root, req api.ReceiveRequest) (d delivery, err error) {
	var stream *api.Stream
	stream, d.Partner, err = api.Receive.Open(ctx, a.client(), req)
	for err == nil {
		d.Totals, err = a.attempt(ctx, stream, func(progress func(transfer.Totals)) (transfer.Totals, error) {
			return transfer.Receive(stream, dir, d.ID, progress)
		})
		if !resumable(err) {
			break
		}
		a.stderr.line("Interrupted (%v). Waiting %s for %s to resume.", err, roughly(receivePatience), d.Peer)
		stream, err = a.awaitSender(ctx, d.Partner)
	}
	return d, err
}

// awaitSender waits for the same member again, through a restart of either daemon.
func (a *app) awaitSender(ctx context.Context, sender api.Partner) (*api.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, receivePatience)
	defer cancel()
	for {
		if stream, _, err := api.Receive.Open(ctx, a.client(), api.ReceiveRequest{From: sender.ID}); err == nil {
			return stream, nil
		}
		task.Sleep(ctx, retryPause)
		if err := ctx.Err(); errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("%s did not come back; what arrived is kept, so receive and send again to resume", sender.Peer)
		} else if err != nil {
			return nil, err
		}
	}
}
