package punch

import (
	"sync"

	"tunneld/internal/machine/underlay"
)

// sockets holds the open sockets and streams by the machine's names for them.
type sockets struct {
	main underlay.Conn

	mu     sync.RWMutex
	others map[socketID]underlay.Conn // nil once closed
}

func (s *sockets) get(id socketID) underlay.Conn {
	if id == mainSocket {
		return s.main
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.others[id]
}

// add takes conn over, and reports whether it is still open.
func (s *sockets) add(id socketID, conn underlay.Conn) bool {
	s.mu.Lock()
	open := s.others != nil
	if open {
		s.others[id] = conn
	}
	s.mu.Unlock()
	if !open {
		_ = conn.Close()
	}
	return open
}

func (s *sockets) remove(id socketID) {
	s.mu.Lock()
	conn := s.others[id]
	delete(s.others, id)
	s.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
}

func (s *sockets) close() error {
	s.mu.Lock()
	others := s.others
	s.others = nil
	s.mu.Unlock()
	for _, conn := range others {
		_ = conn.Close()
	}
	return s.main.Close()
}
