package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/events"
	"tunneld/internal/session/ledger"
)

func (d *daemon) handleEvents(l *api.Listener) {
	hub := &events.Hub{
		Status: func(ctx context.Context) (api.Status, error) { return d.status(ctx, api.None{}) },
		Roster: func() (ledger.View, <-chan struct{}) {
			n, over := d.running.Watch()
			if n == nil {
				return nil, over
			}
			return n.Roster, over
		},
	}
	api.WatchEvents.Handle(l, hub.Follow)
}
