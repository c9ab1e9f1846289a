// Package ledger holds a running node's roster. Every change passes through it,
// one at a time: it is stored, and then shown to the node's parts as a difference.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// A View is the roster for a part that only reads it.
type View interface {
	// Self is the node whose roster it is, and Host the one that founded the session.
	Self() identity.ID
	Host() identity.ID
	// Current returns the roster, which is nil while joining. It never blocks.
	Current() *roster.Roster
	// Watch returns the roster that followers have seen, and a channel that closes
	// when it is replaced. It is for reactions that may wait, and can skip a version.
	Watch() (*roster.Roster, <-chan struct{})
	// Follow calls f with the whole roster, and again with each difference. Calls do
	// not overlap, and a change returns only after them: f must neither wait for the
	// network nor make a change itself.
	Follow(f func(roster.Diff))
}

// An Edit returns the roster that is to replace r, or r itself.
type Edit func(r *roster.Roster) (*roster.Roster, error)

// A Ledger is safe for concurrent use.
type Ledger struct {
	key  identity.Key
	self identity.ID
	host identity.ID
	log  *slog.Logger

	roster     atomic.Pointer[roster.Roster]
	store      atomic.Pointer[store.Store] // nil until hosting or joining has succeeded
	superseded atomic.Pointer[store.Supersession]
	dispute    task.Watched[Dispute]

	changing sync.Mutex // held from reading the roster to storing the next
	cutOff   func(roster.Diff)

	telling   sync.Mutex // held while followers run
	followers []func(roster.Diff)
	told      task.Watched[*roster.Roster]
}

// New returns the ledger of the node that has key, in host's session. It keeps
// changes in memory alone until Commit, so a failed join leaves no trace.
func New(key identity.Key, host identity.ID, log *slog.Logger) *Ledger {
	return &Ledger{key: key, self: key.ID(), host: host, log: cmp.Or(log, slog.New(slog.DiscardHandler)), cutOff: func(roster.Diff) {}}
}

// Resume returns the ledger of a membership that s holds.
func Resume(s *store.Store, key identity.Key, r *roster.Roster, log *slog.Logger) *Ledger {
	l := New(key, r.Host().ID, log)
	l.roster.Store(r)
	l.told.Set(r)
	l.store.Store(s)
	return l
}

// Commit stores a new membership, and every change from now on.
func (l *Ledger) Commit(s *store.Store) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	if err := s.SaveMembership(l.key, l.Current()); err != nil {
		return fmt.Errorf("cannot save the membership: %w", err)
	}
	l.store.Store(s)
	return nil
}

// Committed reports whether the membership is on disk.
func (l *Ledger) Committed() bool { return l.store.Load() != nil }

// Self implements View.
func (l *Ledger) Self() identity.ID { return l.self }

// Host implements View.
func (l *Ledger) Host() identity.ID { return l.host }

// Current implements View.
func (l *Ledger) Current() *roster.Roster { return l.roster.Load() }

// Watch implements View.
func (l *Ledger) Watch() (*roster.Roster, <-chan struct{}) { return l.told.Watch() }

// Follow implements View.
func (l *Ledger) Follow(f func(roster.Diff)) {
	l.telling.Lock()
	defer l.telling.Unlock()
	l.followers = append(l.followers, f)
	f(l.told.Get().Diff(nil))
}

// FollowFirst is Follow for the one part that takes access away. It also gets each
// removal by itself before the disk does, and the reverse if the change then fails.
// The change's own difference then repeats the removal.
func (l *Ledger) FollowFirst(f func(roster.Diff)) {
	l.Follow(f)
	l.changing.Lock()
	defer l.changing.Unlock()
	l.cutOff = f
}

// Change replaces the roster by what edit makes of it, once that is on disk. On an
// error nothing has changed.
func (l *Ledger) Change(edit Edit) error {
	return l.change(edit, func(_, _ *roster.Roster, err error) (*roster.Roster, error) {
		return nil, fmt.Errorf("cannot save the roster: %w", err)
	})
}

// Enforce is Change for what may take access away, which a full disk must not
// prevent. After [store.ErrPostponed] the change holds. It may call edit twice.
func (l *Ledger) Enforce(edit Edit) error {
	return l.change(edit, func(before, after *roster.Roster, _ error) (_ *roster.Roster, err error) {
		if before.Role(l.self) != roster.RoleNone && signed(l.self, before, after) {
			if after, err = l.editBranch(before, edit); err != nil {
				return nil, err
			}
		}
		if err = l.store.Load().KeepRoster(after); err != nil && !errors.Is(err, store.ErrPostponed) {
			return nil, fmt.Errorf("cannot save the roster: %w", err)
		}
		return after, err
	})
}

// signed reports whether self may have made what is new in after.
func signed(self identity.ID, before, after *roster.Roster) bool {
	return after.Level() == roster.Level1 || after.Position(self) != before.Position(self)
}

func (l *Ledger) editBranch(r *roster.Roster, edit Edit) (*roster.Roster, error) {
	saved, err := l.store.Load().SavedHead()
	if err != nil {
		return nil, err
	}
	if r, err = r.Branch(l.key, saved, time.Now()); err != nil {
		return nil, err
	}
	return edit(r)
}

// change calls unsaved if the disk fails, for the roster to go on with, or nil.
func (l *Ledger) change(edit Edit, unsaved func(before, after *roster.Roster, err error) (*roster.Roster, error)) error {
	defer l.tell()
	l.changing.Lock()
	defer l.changing.Unlock()
	before := l.Current()
	after, err := edit(before)
	if err != nil || after == before {
		return err
	}
	settle := l.cutOffRemoved(after.Diff(before))
	if s := l.store.Load(); s != nil {
		if err = s.SaveRoster(after); err != nil {
			after, err = unsaved(before, after, err)
		} else {
			after = after.Saved()
		}
	}
	after = cmp.Or(after, before)
	settle(after)
	l.roster.Store(after)
	return err
}

// cutOffRemoved returns a function that lets back in those whom the outcome still has.
func (l *Ledger) cutOffRemoved(d roster.Diff) (settle func(outcome *roster.Roster)) {
	removed := slices.DeleteFunc(d.Members, func(c roster.MemberChange) bool { return c.Is != nil })
	if len(removed) > 0 {
		l.tell() // or news of an earlier change could let them back in
		l.cutOff(roster.Diff{Before: d.Before, After: d.Before, Members: removed})
	}
	return func(outcome *roster.Roster) {
		back := roster.Diff{Before: d.Before, After: d.Before}
		for _, c := range removed {
			if outcome.Has(c.ID()) {
				back.Members = append(back.Members, roster.MemberChange{Is: c.Was})
			}
		}
		if len(back.Members) > 0 {
			l.cutOff(back)
		}
	}
}

// tell brings the followers up to date. Changes that come meanwhile reach them as one.
func (l *Ledger) tell() {
	l.telling.Lock()
	defer l.telling.Unlock()
	told, now := l.told.Get(), l.Current()
	if told == now {
		return
	}
	d := now.Diff(told)
	for _, f := range l.followers {
		f(d)
	}
	l.told.Set(now)
}

// Hosting reports whether v is the host's own.
func Hosting(v View) bool { return v.Self() == v.Host() }

// Role returns what the node may sign.
func Role(v View) roster.Role { return v.Current().Role(v.Self()) }

// Me returns the node's own entry, which is zero once it is removed.
func Me(v View) roster.Member {
	me, _ := v.Current().Member(v.Self())
	return me
}

// Await waits for a roster of which something holds, and reports false if ctx ended first.
func Await(ctx context.Context, v View, holds func(*roster.Roster) bool) bool {
	for r, changed := v.Watch(); !holds(r); r, changed = v.Watch() {
		if !task.Wait(ctx, changed) {
			return false
		}
	}
	return true
}
