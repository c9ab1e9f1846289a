package daemon

import (
	"context"
	"errors"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

// appeal has a removed machine ask whether that still stands. It does nothing on any other.
func (d *daemon) appeal(ctx context.Context) error {
	if _, _, err := d.membership(); !errors.Is(err, errRemoved) {
		return nil
	}
	if d.current().node != nil { // it has only just heard, and still holds the port
		d.ousted.Notify()
		if err := d.stop(); err != nil {
			return err
		}
	}
	err := node.Appeal(ctx, d.nodeConfig())
	if errors.Is(err, rendezvous.ErrRemoved) {
		return errRemoved
	}
	return err
}

// keepAppealing begins a series of appeals each time that the daemon finds itself removed.
func (d *daemon) keepAppealing(ctx context.Context) {
	for task.Wait(ctx, d.ousted) {
		for pause := range node.AppealPauses() {
			if !d.appealAfter(ctx, pause) {
				break
			}
		}
	}
}

// appealAfter reports whether there is cause to go on.
func (d *daemon) appealAfter(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-d.ousted: // it has been back meanwhile, so the series starts over
		d.ousted.Notify()
		return false
	case <-ctx.Done():
	}
	if !d.takeTurn(ctx) {
		return false
	}
	defer d.endTurn()
	prefs, _ := d.store.Prefs() // without them it stays down
	if _, r, err := d.membership(); !errors.Is(err, errRemoved) || !prefs.Up || r.Level() == roster.Level1 {
		return false
	}
	if err := d.appeal(ctx); err != nil {
		d.Log.Debug("not back in the session", "reason", err)
		return true
	}
	d.Log.Info("this machine's removal was undone")
	if !d.restore() {
		d.retry()
	}
	return false
}
