package ledger

import (
	"cmp"
	"errors"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// Apply verifies and takes in an update from a server or a peer. Only an admin can
// reconcile one that has diverged from what it signed. After an error, the chains of
// an update that were in order have been taken all the same.
func (l *Ledger) Apply(update roster.Update) error {
	var refused error
	err := l.Enforce(func(r *roster.Roster) (next *roster.Roster, err error) {
		if r.Role(l.self) == roster.RoleNone {
			next, err = r.Apply(update)
		} else if next, err = r.Merge(l.key, update, time.Now()); err == nil && next.RestoredAt(l.self) > r.RestoredAt(l.self) {
			l.supersede(r, next, update)
		}
		if err == nil && next != r {
			refused = next.Refused()
		}
		return next, err
	})
	if errors.Is(err, store.ErrPostponed) {
		l.log.Warn("cannot save the roster", "err", err)
		err = nil
	}
	err = cmp.Or(err, refused)
	if fork, ok := errors.AsType[*roster.ForkError](err); ok {
		l.dispute.Set(Dispute{Forked: fork.Admin, Heard: time.Now(), Roster: l.Current()})
	} else if errors.Is(err, roster.ErrDuel) {
		l.dispute.Set(Dispute{Heard: time.Now(), Roster: l.Current()})
	}
	return err
}

// A Dispute is the latest update that showed other nodes to have a roster which this
// one cannot take. It is zero if there has been none.
type Dispute struct {
	// Forked is the admin that has signed two histories, or zero for [roster.ErrDuel].
	Forked identity.ID
	Heard  time.Time
	Roster *roster.Roster // at that time; see [roster.Roster.Settles]
}

// Dispute returns the latest, and a channel that closes at the next.
func (l *Ledger) Dispute() (Dispute, <-chan struct{}) { return l.dispute.Watch() }

// Superseded is not nil on an admin that has heard of a later restore than its own.
func (l *Ledger) Superseded() *store.Supersession { return l.superseded.Load() }

// supersede stores that fact ahead of the roster, which would not tell it again.
func (l *Ledger) supersede(before, merged *roster.Roster, update roster.Update) {
	by := &store.Supersession{Restored: roster.RestoreTime(merged.RestoredAt(l.self))}
	if theirs, err := roster.Open(before.Session(), update); err == nil {
		for removal := range before.Removals() {
			if theirs.Has(removal.ID) {
				by.Removed = append(by.Removed, removal.Name)
			}
		}
	}
	l.superseded.Store(by)
	if s := l.store.Load(); s != nil {
		if err := s.UpdatePrefs(func(p *store.Prefs) { p.Superseded = by }); err != nil {
			l.log.Warn("another machine is now the host, and this one cannot note it", "err", err)
		}
	}
}
