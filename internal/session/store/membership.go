package store

import (
	"bytes"
	"errors"

	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// Membership returns this machine's key and its roster, if it is in a session.
// Only a roster that this Store has yet to read or write is verified.
func (s *Store) Membership() (key identity.Key, r *roster.Roster, ok bool, err error) {
	kept := s.backlog.current()
	err = s.view(func(tx *bbolt.Tx) error {
		key, r, err = s.loadMembership(tx)
		return err
	})
	return key, later(r, kept), err == nil && r != nil, err
}

func (s *Store) loadMembership(tx *bbolt.Tx) (key identity.Key, r *roster.Roster, err error) {
	key, member, keyErr := loadKey(tx, seedKey)
	session, head, headErr := loadHead(tx)
	if err := errors.Join(keyErr, headErr); err != nil {
		return key, nil, err
	}
	if r := s.verified.Load(); member && r != nil && r.Session() == session && r.Head().Equal(head) {
		return key, r, nil
	}
	var whole roster.Update
	err = updates.each(tx, func(_, update []byte) error {
		whole = append(whole, update...)
		return nil
	})
	if err != nil || !member && whole == nil {
		return key, nil, err
	}
	if r, err = roster.Open(session, whole); err != nil {
		return key, nil, err
	}
	if !member || !r.Head().Equal(head) {
		return key, nil, errors.New("part of the membership is missing")
	}
	s.verified.Store(r)
	return key, r, nil
}

func loadKey(tx *bbolt.Tx, name []byte) (key identity.Key, ok bool, err error) {
	seed, err := meta.get(tx, name)
	if len(seed) != len(identity.Seed{}) {
		return key, false, err
	}
	return identity.KeyFromSeed(identity.Seed(seed)), true, nil
}

func saveKey(tx *bbolt.Tx, name []byte, key identity.Key) error {
	seed := key.Seed()
	return meta.put(tx, name, seed[:])
}

func loadHead(tx *bbolt.Tx) (session identity.Session, head roster.Head, err error) {
	rawSession, sessionErr := meta.get(tx, sessionKey)
	rawHead, headErr := meta.get(tx, headKey)
	copy(session[:], rawSession)
	head, err = roster.ParseHead(rawHead)
	return session, head, errors.Join(sessionErr, headErr, err)
}

// SaveMembership makes this machine the holder of key in r's session, in place
// of any other membership.
func (s *Store) SaveMembership(key identity.Key, r *roster.Roster) error {
	defer s.verified.Store(r)
	return s.update(func(tx *bbolt.Tx) error {
		session := r.Session()
		old, err := meta.get(tx, sessionKey)
		if err == nil && old != nil && !bytes.Equal(old, session[:]) {
			err = clearSession(tx)
		}
		if err != nil {
			return err
		}
		prefs, err := prefsOf(tx, key.ID(), r)
		if err != nil {
			return err
		}
		return errors.Join(
			putJSON(tx, meta, prefsKey, prefs),
			meta.delete(tx, joinKey), meta.put(tx, sessionKey, session[:]), saveKey(tx, seedKey, key),
			s.writeRoster(tx, key, r, roster.Head{}),
		)
	})
}

// PrefsOf returns the preferences of a member of r. For one that is still joining, those are
// as SaveMembership will leave them.
func (s *Store) PrefsOf(self identity.ID, r *roster.Roster) (Prefs, error) {
	return read(s, func(tx *bbolt.Tx) (Prefs, error) { return prefsOf(tx, self, r) })
}

// prefsOf keeps a removed machine that joins again from carrying over what it chose under
// its old key, and has a joiner that replaces a router go on offering its routes.
func prefsOf(tx *bbolt.Tx, self identity.ID, r *roster.Roster) (Prefs, error) {
	old, member, keyErr := loadKey(tx, seedKey)
	prefs, err := loadPrefs(tx)
	if err = errors.Join(keyErr, err); err != nil || member && old.ID() == self {
		return prefs, err
	}
	if member {
		prefs.forgetRole()
	}
	me, _ := r.Member(self)
	if _, heir := me.Forerunner(); heir && r.Role(self) == roster.RoleNone { // an admin is being restored
		prefs.Offered = Routes(me.Offered)
	}
	return prefs, nil
}

// forgetRole resets what holds for one key in one session.
func (p *Prefs) forgetRole() {
	p.Exposed, p.ExposedUDP, p.GuestPort, p.GuestEndpoints = nil, nil, 0, nil
	p.Superseded, p.FormerHost = nil, nil
	p.Removed, p.ExitNode, p.Offered = identity.ID{}, identity.ID{}, Routes{}
	p.AutoExit, p.RouteChoices = false, nil
}

var errOtherSession = errors.New("this machine is not in the roster's session")

// SaveRoster stores a later state of the membership's roster, in place of any that
// waits to be saved. At level 1 it never goes back: an earlier state is ignored.
func (s *Store) SaveRoster(r *roster.Roster) error {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	err := s.saveRoster(r)
	if err == nil && s.backlog.roster != nil && later(s.backlog.roster, r) == r {
		s.backlog.dropLocked()
	}
	return err
}

func (s *Store) saveRoster(r *roster.Roster) error {
	defer s.verified.Store(r)
	return s.update(func(tx *bbolt.Tx) error {
		key, member, keyErr := loadKey(tx, seedKey)
		session, head, err := loadHead(tx)
		switch {
		case err != nil || keyErr != nil:
			return errors.Join(keyErr, err)
		case !member || session != r.Session():
			return errOtherSession
		case r.Level() > roster.Level1 && !head.Equal(r.Head()): // a revocation drops chains from a head
		case head.Covers(r.Head()):
			return nil
		case !r.Head().Covers(head):
			return roster.ErrDiverged
		}
		return s.writeRoster(tx, key, r, head)
	})
}

// writeRoster appends what came after stored. Each of the host's snapshots
// replaces all before it, which keeps the file small.
func (s *Store) writeRoster(tx *bbolt.Tx, key identity.Key, r *roster.Roster, stored roster.Head) error {
	if !r.Extends(stored) {
		stored = roster.Head{}
		if err := updates.clear(tx); err != nil {
			return err
		}
	}
	if r.Level() > roster.Level1 && !indexed(tx) {
		if err := beginIndex(tx); err != nil {
			return err
		}
	}
	if r.Role(key.ID()) != roster.RoleNone {
		if err := logChanges(tx, s.verified.Load(), r, stored); err != nil {
			return err
		}
	}
	head, err := r.Head().MarshalBinary()
	return errors.Join(err, updates.append(tx, r.Since(stored)), meta.put(tx, headKey, head))
}

// JoinKey returns the key with which to join session. It stays the same until
// SaveMembership or Forget, so a joiner that crashed tries again as the same node.
func (s *Store) JoinKey(session identity.Session) (key identity.Key, err error) {
	err = s.update(func(tx *bbolt.Tx) error {
		root, ok, err := loadKey(tx, joinKey)
		if err == nil && !ok {
			root = identity.NewKey()
			err = saveKey(tx, joinKey, root)
		}
		if err == nil {
			key = identity.KeyFromSeed(root.Derive(identity.Purpose("tunneld join " + session.String())))
		}
		return err
	})
	return key, err
}

// Forget gives up the membership, or an unfinished join, and all that was
// learnt in it. That includes the preferences that belong to a membership.
func (s *Store) Forget() error {
	return s.update(func(tx *bbolt.Tx) error {
		prefs, err := loadPrefs(tx)
		prefs.Up, prefs.Host, prefs.Portal = false, nil, Portal{}
		prefs.ExitNode, prefs.Offered = identity.ID{}, Prefs{}.Offered
		prefs.forgetRole()
		return errors.Join(err, clearSession(tx), putJSON(tx, meta, prefsKey, prefs))
	})
}

func clearSession(tx *bbolt.Tx) (err error) {
	for _, key := range [][]byte{seedKey, sessionKey, headKey, joinKey, clientKey, acmeKey} {
		err = errors.Join(err, meta.delete(tx, key))
	}
	for _, b := range []bucket{updates, history, removed, policies, blocks, lacking, recent, direct, grants} {
		err = errors.Join(err, b.clear(tx))
	}
	return err
}
