package store

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"tunneld/internal/session/roster"
)

// saveRetry is how often a roster that the disk refused is offered again.
const saveRetry = time.Second

// ErrPostponed is what KeepRoster wraps when the disk refuses a roster.
var ErrPostponed = errors.New("the change is in force, but a restart of the daemon may undo it until it is saved, which is tried every second")

// A backlog is a roster that is in force and not yet on disk.
type backlog struct {
	mu     sync.Mutex
	roster *roster.Roster // nil if the disk has it all
	cause  error
	retry  *time.Timer
}

// KeepRoster is SaveRoster for a change that must hold even on a full disk, such
// as a removal. After ErrPostponed, Membership returns r, and the Store goes on
// trying to save it.
func (s *Store) KeepRoster(r *roster.Roster) error {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	return s.keepLocked(r)
}

func (s *Store) keepLocked(r *roster.Roster) error {
	b := &s.backlog
	b.dropLocked()
	err := s.saveRoster(r)
	if err == nil || errors.Is(err, roster.ErrDiverged) || errors.Is(err, errOtherSession) {
		return err
	}
	b.roster, b.cause, b.retry = r, err, time.AfterFunc(saveRetry, s.catchUp)
	return fmt.Errorf("%w: %w", ErrPostponed, err)
}

func (s *Store) catchUp() {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	if r := s.backlog.roster; r != nil {
		_ = s.keepLocked(r) // Unsaved tells of it
	}
}

// Unsaved returns why the roster in force is not on disk, or nil if it is.
func (s *Store) Unsaved() error {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	return s.backlog.cause
}

func (b *backlog) current() *roster.Roster {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.roster
}

func (b *backlog) drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropLocked()
}

func (b *backlog) dropLocked() {
	if b.retry != nil {
		b.retry.Stop()
	}
	b.roster, b.cause, b.retry = nil, nil, nil
}

// later returns kept if it goes beyond stored. Either may be nil.
func later(stored, kept *roster.Roster) *roster.Roster {
	if stored != nil && kept != nil && kept.Session() == stored.Session() &&
		(kept.Level() > roster.Level1 || kept.Head().Covers(stored.Head())) {
		return kept
	}
	return stored
}

// SavedHead returns the head of the roster that is on disk.
func (s *Store) SavedHead() (roster.Head, error) {
	return read(s, func(tx *bbolt.Tx) (roster.Head, error) {
		_, head, err := loadHead(tx)
		return head, err
	})
}
