package routing

import (
	"context"
	"maps"

	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
)

// FollowHeirs has this machine's choices of an exit node and of routers pass to the members
// that replace those, until ctx ends. Meanwhile they fail closed, as for any member that is gone.
func (rt *Service) FollowHeirs(ctx context.Context) {
	for {
		r, changed := rt.Roster.Watch()
		if err := rt.passChoices(r); err != nil {
			rt.Log.Warn("cannot turn to the member that has replaced a router", "err", err)
		}
		if !task.Wait(ctx, changed) {
			return
		}
	}
}

func (rt *Service) passChoices(r *roster.Roster) error {
	rt.exitMu.Lock()
	defer rt.exitMu.Unlock()
	exit, before := rt.Exit.Get(), *rt.choices.Load()
	next := maps.Clone(before)
	for p, via := range before {
		next[p] = r.Successor(via)
	}
	if r.Successor(exit) == exit && maps.Equal(before, next) {
		return nil
	}
	if err := rt.chooseExit(r.Successor(exit), rt.autoExit.Get()); err != nil {
		return err
	}
	if err := rt.setChoices(next); err != nil {
		return err
	}
	return rt.update(nil)
}
