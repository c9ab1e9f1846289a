package events

import (
	"context"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// lookInterval is how often the status is looked at. Only asking shows who is online.
const lookInterval = time.Second

func (h *Hub) watch(ctx context.Context, a *audience) {
	for ctx.Err() == nil {
		h.watchNode(ctx, a)
	}
}

// watchNode returns when the node, or the lack of one, is over. It takes the roster
// before it tells the state, so that a reader who then reads the status misses nothing.
func (h *Hub) watchNode(ctx context.Context, a *audience) {
	view, over := h.Roster()
	var first *roster.Roster
	if view != nil {
		first, _ = view.Watch()
	}
	last, _ := h.Status(ctx) // a failure shows as a state with no name
	a.tell(stateEvent(last))

	following := task.NewGroup(ctx)
	defer following.Stop()
	if view != nil {
		following.Go(func(ctx context.Context) { followRoster(ctx, view, first, a) })
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-over:
			return
		case <-time.After(lookInterval):
		}
		now, _ := h.Status(ctx)
		if now.State != last.State || now.Ready != last.Ready {
			a.tell(stateEvent(now))
		}
		if now.State == api.StateUp {
			a.tell(pathEvents(last.Peers, now.Peers)...)
		}
		last = now
	}
}

func stateEvent(report api.Status) api.LiveEvent {
	return api.LiveEvent{Kind: api.EventState, State: report.State, Ready: new(report.Ready)}
}

// followRoster looks once more after ctx has ended, since the last change may be what ended it.
func followRoster(ctx context.Context, view ledger.View, last *roster.Roster, a *audience) {
	for {
		ended := ctx.Err() != nil
		now, changed := view.Watch()
		if now != last {
			a.tell(rosterEvents(now.Diff(last))...)
		}
		if last = now; ended {
			return
		}
		task.Wait(ctx, changed)
	}
}

func rosterEvents(d roster.Diff) (events []api.LiveEvent) {
	for _, c := range d.Members {
		kind, r, m := api.EventMemberChanged, d.After, c.Is
		if c.Is == nil {
			kind, r, m = api.EventMemberRemoved, d.Before, c.Was
		} else if c.Was == nil {
			kind = api.EventMemberJoined
		}
		events = append(events, api.LiveEvent{Kind: kind, Member: new(status.Listing(r, *m))})
	}
	if d.Before.Policy().Set != d.After.Policy().Set {
		events = append(events, api.LiveEvent{Kind: api.EventPolicy})
	}
	return append(events, api.LiveEvent{Kind: api.EventRoster})
}

// pathEvents takes a peer that is new as having been offline.
func pathEvents(before, after []api.Peer) (events []api.LiveEvent) {
	was := make(map[identity.ID]*api.Peer, len(before))
	for i := range before {
		was[before[i].ID] = &before[i]
	}
	for _, peer := range after {
		old := was[peer.ID]
		if old == nil {
			old = &api.Peer{Path: api.PathIdle}
		}
		if old.Online != peer.Online || old.Path != peer.Path || old.Endpoint != peer.Endpoint {
			events = append(events, api.LiveEvent{Kind: api.EventPath, Peer: new(peer)})
		}
	}
	return events
}
