package rendezvous

import (
	"errors"
	"sync"

	"tunneld/identity"
	"tunneld/internal/roster"
)

// An edition is one version of a roster, with the updates that lead to it.
type edition struct {
	*roster.Roster
	mu      sync.Mutex
	updates map[string]roster.Update // by the encoded head they start from
}

// since is Since, computed once for all the members that share a head.
func (e *edition) since(head roster.Head) roster.Update {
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

func (e *edition) has(id identity.ID) bool {
	if e == nil {
		return false
	}
	_, ok := e.Member(id)
	return ok
}

func (s *Server) editionOf(session *session) *edition {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return session.edition
}

// merge verifies an update, and adopts whatever is new in it.
func (s *Server) merge(session *session, update roster.Update) error {
	session.merging.Lock()
	defer session.merging.Unlock()
	before := s.editionOf(session)
	after := &edition{updates: make(map[string]roster.Update)}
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
	removes := before == nil || len(after.Departed(before.Roster)) > 0

	s.mu.Lock()
	defer s.mu.Unlock()
	members := after.Len()
	for _, other := range s.sessions {
		if other != session && other.edition != nil {
			members += other.edition.Len()
		}
	}
	if members > maxMembers {
		return errFull
	}
	session.adopt(after, removes)
	if !session.heralding {
		session.heralding = true
		s.serving.Go(func() { s.herald(session) })
	}
	return nil
}
