package node

import (
	"fmt"
	"sync"
	"sync/atomic"

	"tunneld/identity"
	"tunneld/internal/roster"
	"tunneld/internal/store"
)

// A ledger holds the node's roster. Every change passes through it, one at a
// time, and is on disk before anyone sees it.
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
	l.roster.Store(after)
	for _, f := range l.followers {
		f(before, after)
	}
	close(l.changed)
	l.changed = make(chan struct{})
	return nil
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
