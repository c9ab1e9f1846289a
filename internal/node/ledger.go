package node

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/roster"
	"tunneld/internal/store"
)

// A ledger holds the node's roster. Every change passes through it, one at a
// time, and is on disk before anyone sees it; but see [core.enforce].
type ledger struct {
	store  *store.Store
	roster atomic.Pointer[roster.Roster]
	stored atomic.Bool // false until hosting or joining has succeeded

	mu        sync.Mutex // held for the whole of a change
	followers []follower
	changed   chan struct{}
}

// A follower makes some part of the node agree with a roster. It runs inside
// the change, so it must neither wait for the network nor use the ledger for
// anything but current. In its first call, before is nil.
type follower func(before, after *roster.Roster)

func newLedger(s *store.Store) *ledger {
	return &ledger{store: s, changed: make(chan struct{})}
}

// current returns the roster, which is nil while joining. It never blocks.
func (l *ledger) current() *roster.Roster { return l.roster.Load() }

// watch returns the roster, and a channel that closes when it is replaced. It
// is for reactions that may wait, and that can skip a version.
func (l *ledger) watch() (*roster.Roster, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current(), l.changed
}

// follow calls f now, and again with each change.
func (l *ledger) follow(f follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followers = append(l.followers, f)
	f(nil, l.current())
}

// replay shows the followers the roster again, for when what they make of it
// has changed.
func (l *ledger) replay() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		f(l.current(), l.current())
	}
}

// change replaces the roster by what edit makes of it. On an error nothing
// has changed.
func (l *ledger) change(edit func(*roster.Roster) (*roster.Roster, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.current()
	after, err := edit(before)
	if err != nil || after == before {
		return err
	}
	if l.stored.Load() {
		if err := l.store.SaveRoster(after); err != nil {
			return fmt.Errorf("cannot save the roster: %w", err)
		}
	}
	l.publishLocked(before, after)
	return nil
}

func (l *ledger) publishLocked(before, after *roster.Roster) {
	l.roster.Store(after)
	for _, f := range l.followers {
		f(before, after)
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// enforce is ledger.change for what may take access away, which a full disk must
// not prevent. After [store.ErrPostponed] the change holds. It may call edit twice.
func (c *core) enforce(edit func(*roster.Roster) (*roster.Roster, error)) error {
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.current()
	after, err := edit(before)
	if err != nil || after == before {
		return err
	}
	if l.stored.Load() && l.store.SaveRoster(after) != nil {
		if c.hosting() {
			if after, err = c.editBranch(before, edit); err != nil {
				return err
			}
		}
		if err = l.store.KeepRoster(after); err != nil && !errors.Is(err, store.ErrPostponed) {
			return fmt.Errorf("cannot save the roster: %w", err)
		}
	}
	l.publishLocked(before, after)
	return err
}

func (c *core) editBranch(r *roster.Roster, edit func(*roster.Roster) (*roster.Roster, error)) (*roster.Roster, error) {
	saved, err := c.Store.SavedHead()
	if err != nil {
		return nil, err
	}
	if r, err = r.Branch(c.key, saved, time.Now()); err != nil {
		return nil, err
	}
	return edit(r)
}

// commit stores a new membership. Until then changes live in memory alone, so
// that a failed attempt to host or join leaves no trace.
func (l *ledger) commit(key identity.Key) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.store.SaveMembership(key, l.current()); err != nil {
		return fmt.Errorf("cannot save the membership: %w", err)
	}
	l.stored.Store(true)
	return nil
}
