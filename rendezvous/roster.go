package rendezvous

import (
	"errors"
	"sync"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
)

// A cachedRoster is one version of a roster, with the updates that lead to it.
type cachedRoster struct {
	*roster.Roster
	isolation rulebook.Isolation
	mu        sync.Mutex
	updates   map[string]roster.Update // by the encoded head they start from
}

// since is Since, computed once for all the members that share a head.
func (e *cachedRoster) since(head roster.Head) roster.Update {
	key, _ := head.MarshalBinary()
	e.mu.Lock()
	defer e.mu.Unlock()
	update, ok := e.updates[string(key)]
	if !ok {
		if len(e.updates) == maxCachedUpdates {
			clear(e.updates)
		}
		update = e.Since(head)
		e.updates[string(key)] = update
	}
	return update
}

func (e *cachedRoster) has(id identity.ID) bool {
	if e == nil {
		return false
	}
	_, ok := e.Member(id)
	return ok
}

func (s *Server) rosterOf(session *session) *cachedRoster {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return session.roster
}

// merge verifies an update, and adopts whatever is new in it.
func (s *Server) merge(session *session, update roster.Update) error {
	session.merging.Lock()
	defer session.merging.Unlock()
	before := s.rosterOf(session)
	after := &cachedRoster{updates: make(map[string]roster.Update)}
	var err error
	if before == nil {
		after.Roster, err = roster.Open(session.id, update)
	} else {
		after.Roster, err = before.Apply(update)
	}
	if err != nil {
		s.log.Debug("rendezvous refused a roster", "session", session.id, "err", err)
		return errors.Join(errBadRoster, err)
	}
	if before != nil && after.Roster == before.Roster {
		return nil
	}
	if before != nil {
		after.isolation = before.isolation
	}
	after.isolation = after.isolation.At(after.Roster)
	removes := before == nil || len(after.Diff(before.Roster).Removed()) > 0

	s.mu.Lock()
	defer s.mu.Unlock()
	members := after.Len()
	for _, other := range s.sessions {
		if other != session && other.roster != nil {
			members += other.roster.Len()
		}
	}
	if members > maxMembers {
		return errFull
	}
	session.adopt(after, removes)
	if waiting := session.refill.waiting; waiting != nil {
		session.refill.waiting = nil
		s.serving.Go(func() { s.resume(waiting) })
	}
	return nil
}
