// Package store keeps what a daemon must remember, in one bbolt file. Every
// change is atomic, and on disk when its method returns.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"tunneld/internal/session/roster"
)

const (
	fileName = "state.db"
	// formatVersion rises only when an older daemon would misread the file.
	// A file has firstFormat until its roster reaches level 2.
	firstFormat, formatVersion = 1, 2
)

// Why a state file is refused. It is then left as it was.
var (
	ErrLocked  = errors.New("is in use by another tunneld daemon; stop that one, or give this one its own --state-dir")
	ErrDamaged = errors.New("is damaged; put back a copy, or move it away to start as a new machine")
	ErrNewer   = errors.New("was written by a newer version of tunneld; upgrade tunneld")
)

// A Store is an open state file. It is safe for concurrent use.
type Store struct {
	db   *bbolt.DB
	path string
	// verified is the last roster that was read or offered for saving. It stands
	// in for the stored one while their heads agree.
	verified atomic.Pointer[roster.Roster]
	backlog  backlog
}

// Open opens the state in dir, creating both if need be, and checks all of it.
func Open(dir string) (*Store, error) {
	path := filepath.Join(dir, fileName)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = create(path)
	case err == nil && info.Size() == 0: // bbolt would start afresh
		return nil, fmt.Errorf("%s %w (it is empty)", path, ErrDamaged)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot keep state in %s: %w", dir, err)
	}

	// Opening for writing may itself write, so the check comes first.
	s := &Store{path: path}
	if err := s.check(); err != nil {
		return nil, err
	}
	if err := s.open(false); err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close releases the file, once the calls in progress have ended.
func (s *Store) Close() error {
	s.catchUp()
	unsaved := s.Unsaved()
	s.backlog.drop()
	return errors.Join(unsaved, s.db.Close())
}

// create gives the file its name only when it is whole. Unlike a rename, a
// link cannot replace the file of a daemon that was quicker.
func create(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A folder that holds other things may be shared, and keeps its mode. So
	// does one that belongs to someone else, such as a container's volume.
	if others, err := os.ReadDir(dir); err == nil && len(others) == 0 {
		_ = os.Chmod(dir, 0o700)
	}
	draft, err := os.CreateTemp(dir, fileName+".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := draft.Close(); err != nil {
		return err
	}
	db, err := bbolt.Open(draft.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		return meta.put(tx, versionKey, []byte(strconv.Itoa(firstFormat)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(dir)
}

func (s *Store) open(readOnly bool) error {
	var file *os.File
	options := &bbolt.Options{
		ReadOnly: readOnly, PreLoadFreelist: !readOnly,
		Timeout: time.Nanosecond, // zero would wait for the lock for ever
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	err := s.guard(func() (err error) {
		s.db, err = bbolt.Open(s.path, 0o600, options)
		return err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrDamaged):
		abandon(file)
		return err
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s %w", s.path, ErrLocked)
	case isSystemError(err):
		return fmt.Errorf("cannot open %s: %w", s.path, err)
	}
	return s.damaged(err)
}

// check reads the whole file, without writing to it.
func (s *Store) check() error {
	if err := s.open(true); err != nil {
		return err
	}
	defer s.Close()
	file, err := os.ReadFile(s.path)
	if err != nil {
		return err
	}
	return s.view(func(tx *bbolt.Tx) error {
		if err := checkLayout(file, s.db.Info().PageSize); err != nil {
			return err
		}
		text, err := meta.get(tx, versionKey)
		if err != nil {
			return err
		}
		version, err := strconv.Atoi(string(text))
		if err != nil {
			return errors.New("it has no format version")
		}
		if version > formatVersion {
			return ErrNewer
		}
		for _, b := range []bucket{meta, updates, history, removed, policies, blocks, lacking, recent, direct, grants} {
			if err := b.each(tx, func(_, _ []byte) error { return nil }); err != nil {
				return err
			}
		}
		if _, _, err := s.loadMembership(tx); err != nil {
			return err
		}
		if err := checkInventory(tx); err != nil {
			return err
		}
		for problem := range tx.Check() { // such as keys out of order
			err = problem
		}
		return err
	})
}

// view reads. Whatever goes wrong in read is the file's fault.
func (s *Store) view(read func(*bbolt.Tx) error) error {
	return s.guard(func() error {
		switch err := s.db.View(read); {
		case err == nil:
			return nil
		case errors.Is(err, ErrNewer), errors.Is(err, bolterrors.ErrDatabaseNotOpen):
			return fmt.Errorf("%s %w", s.path, err)
		default:
			return s.damaged(err)
		}
	})
}

func (s *Store) update(write func(*bbolt.Tx) error) error {
	return s.guard(func() error {
		err := s.db.Update(func(tx *bbolt.Tx) error {
			if err := write(tx); err != nil {
				return err
			}
			return saveInventory(tx)
		})
		switch {
		case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
			return fmt.Errorf("the disk is full (%w); make room on it", err)
		case err != nil:
			return fmt.Errorf("cannot save to %s: %w", s.path, err)
		}
		return nil
	})
}

// isSystemError tells a refusal by the operating system from bad content.
func isSystemError(err error) bool {
	_, is := errors.AsType[syscall.Errno](err)
	return is
}

// guard turns the panics and memory faults with which bbolt meets a damaged
// page into an error.
func (s *Store) guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = s.damaged(fmt.Errorf("%v", cause))
		}
	}()
	return f()
}

func (s *Store) damaged(cause error) error {
	return fmt.Errorf("%s %w (%w)", s.path, ErrDamaged, cause)
}
