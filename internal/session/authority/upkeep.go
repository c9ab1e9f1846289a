package authority

import (
	"context"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// upkeepRetry is the wait after upkeep has failed.
const upkeepRetry = 10 * time.Second

// startUpkeep has an admin sign what [roster.Roster.Upkeep] finds due, and remove again
// a key that has come back though its log shows it removed.
func (a *Authority) startUpkeep() {
	var (
		mu       sync.Mutex
		arrivals []identity.ID
	)
	due := task.NewSignal()
	a.Roster.Follow(func(d roster.Diff) {
		if d.After.Level() == roster.Level1 || d.After.Role(a.Roster.Self()) == roster.RoleNone {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, c := range d.Members {
			if c.Was == nil && d.Before != nil && !undone(d, c.Is.ID) {
				arrivals = append(arrivals, c.Is.ID)
			}
		}
		due.Notify()
	})
	a.Tasks.Go(func(ctx context.Context) {
		for next := (<-chan time.Time)(nil); ; {
			select {
			case <-due:
			case <-next:
			case <-ctx.Done():
				return
			}
			mu.Lock()
			arrived := arrivals
			arrivals = nil
			mu.Unlock()
			next = a.upkeep(arrived)
		}
	})
	a.Tasks.Go(a.reportForks)
}

// undone reports whether a revocation or a recovery has just voided id's removal, whose
// signer may be an admin still: a recovery is often made with the key that was copied.
func undone(d roster.Diff, id identity.ID) bool {
	return d.Before.Removed(id) && !slices.Equal(d.Before.Pins(), d.After.Pins())
}

// upkeep returns when it is next due, or nil if this node is no admin.
func (a *Authority) upkeep(arrived []identity.ID) <-chan time.Time {
	if ledger.Role(a.Roster) == roster.RoleNone {
		return nil
	}
	err := a.Roster.Change(a.sign("up", roster.RoleAdmit, func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		for _, id := range arrived {
			// What a revoked admin removed may be meant to come back.
			by, removed, _ := a.Store.RemovedBy(id)
			if removed && r.Has(id) && r.Role(by) == roster.RoleFull && r.Role(key.ID()) == roster.RoleFull && r.Role(id) == roster.RoleNone {
				if r, err = r.Remove(key, id, roster.ReasonRemoved, time.Now()); err != nil {
					return nil, err
				}
			}
		}
		return r.Upkeep(key, time.Now())
	}))
	if err != nil {
		a.Log.Warn("cannot sign what is due", "err", err)
		return time.After(upkeepRetry)
	}
	// A sleeping machine's timers stand still, so it also looks every hour, and far more
	// often where traffic waits for it.
	r, look := a.Roster.Current(), time.Hour
	if r.Silence().Strict {
		look = 2 * time.Second
	}
	if end := r.NextEnd(time.Now()); !end.IsZero() {
		look = min(look, time.Until(end))
	}
	return time.After(min(time.Until(r.HeartbeatDue(time.Now())), look))
}

// reportForks links to an admin that has signed two histories, so that it sees both.
func (a *Authority) reportForks(ctx context.Context) {
	for {
		dispute, next := a.Roster.Dispute()
		if dispute.Forked != (identity.ID{}) && dispute.Forked != a.Roster.Self() {
			a.Control.Open(dispute.Forked)
		}
		if !task.Wait(ctx, next) {
			return
		}
	}
}
