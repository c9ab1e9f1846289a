package member

import (
	"errors"
	"fmt"
	"os"

	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// state is a member's store, in its Dir or in a temporary folder.
type state struct {
	*store.Store
	temporary string
}

func openState(cfg Config) (s *state, err error) {
	s, dir := new(state), cfg.Dir
	if dir == "" && !cfg.Ephemeral {
		return nil, errors.New("a member needs a Config.Dir to keep its key in, unless it is Ephemeral")
	} else if dir == "" {
		if dir, err = os.MkdirTemp("", "tunneld-member-"); err != nil {
			return nil, fmt.Errorf("%w; give the member a Config.Dir", err)
		}
		s.temporary = dir
		// Where an open file can lose its name, not even a crash leaves the key behind.
		defer os.RemoveAll(dir)
	}
	if s.Store, err = store.Open(dir); errors.Is(err, store.ErrLocked) {
		return nil, fmt.Errorf("%s is in use by another member or daemon; give each its own Config.Dir", dir)
	}
	return s, err
}

func (s *state) close() error { return errors.Join(s.Close(), os.RemoveAll(s.temporary)) }

// membership returns the stored roster, or nil, and whether it is this member that
// hosts. It fails if that membership is over.
func (s *state) membership() (r *roster.Roster, hosts bool, err error) {
	key, r, ok, err := s.Membership()
	if !ok {
		return nil, false, err
	}
	switch prefs, err := s.Prefs(); {
	case err != nil:
		return nil, false, err
	case r.Removed(key.ID()) || prefs.Removed == key.ID():
		return nil, false, ErrRemoved
	case prefs.Superseded != nil:
		return nil, false, authority.Superseded(prefs.Superseded)
	}
	return r, r.Host().ID == key.ID(), nil
}
