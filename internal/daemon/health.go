package daemon

import (
	"context"
	"fmt"
	"time"

	"tunneld/internal/api"
)

// maxTurn is well past the time limit of every change.
const maxTurn = 3 * time.Minute

// health blocks if the node has deadlocked, and fails if a change has.
func (d *daemon) health(ctx context.Context, _ api.None) (api.None, error) {
	if began := d.turnBegan.Load(); began != nil && time.Since(*began) > maxTurn {
		return api.None{}, fmt.Errorf("a change has been running for %s; restart the daemon", time.Since(*began).Round(time.Second))
	}
	if n := d.current().node; n != nil {
		// With no time to ask the network, a status only takes each part's locks.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		n.Status(ended)
	}
	return api.None{}, nil
}
