package daemon

import (
	"context"
	"errors"
	"time"

	"tunneld/internal/node"
	"tunneld/internal/session/store"
)

// Pauses between attempts to come back up. The first is short because a killed
// daemon's interface and port outlive it by moments.
const (
	firstRetry = 10 * time.Millisecond
	maxRetry   = 5 * time.Second
)

// resume starts the node of the stored membership.
func (d *daemon) resume() (*node.Node, error) {
	if _, _, err := d.membership(); err != nil {
		return nil, err
	}
	if err := d.superseded(); err != nil {
		return nil, err
	}
	if err := d.preflight(); err != nil {
		return nil, err
	}
	return node.Resume(d.nodeConfig())
}

// restore tries once to come back up, and reports whether that settled it.
func (d *daemon) restore() bool {
	n, err := d.resume()
	switch {
	case err == nil:
		d.started(n)
		return true
	case errors.Is(err, errRemoved):
		d.enter(phase{})
		d.ousted.Notify()
		return true
	case d.superseded() != nil, errors.Is(err, errNoSession): // or the last daemon died before it had joined
		d.enter(phase{})
		return true
	}
	if last := d.enter(phase{trouble: err}); last.trouble == nil || last.trouble.Error() != err.Error() {
		d.Log.Warn("cannot come up, and will keep trying", "reason", err)
	}
	return false
}

// keepRestoring returns once the daemon is up, or was told to stay down.
func (d *daemon) keepRestoring(ctx context.Context) {
	for pause := firstRetry; ; pause = min(2*pause, maxRetry) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		if !d.takeTurn(ctx) {
			return
		}
		settled := d.current().trouble == nil || d.restore()
		d.endTurn()
		if settled {
			return
		}
	}
}

func (d *daemon) started(n *node.Node) {
	d.openExposed()
	d.enter(phase{node: n})
	go d.supervise(n)
	d.Log.Info("up", "interface", d.Interface)
}

// remember stores whether the next daemon should come up by itself.
func (d *daemon) remember(up bool) error {
	return d.store.UpdatePrefs(func(p *store.Prefs) {
		p.Up, p.SetUp.Paused = up, !up && (p.SetUp.Paused || d.Setup.Invite != nil)
	})
}
