package node

import (
	"sync"

	"tunneld/identity"
)

// An exitChoice holds the exit node that the user has chosen. That member may
// since have been removed or lost its approval, and nothing may then go to the
// internet at all. The zero value holds none.
type exitChoice struct {
	mu      sync.Mutex
	id      identity.ID
	changed chan struct{}
}

// current returns the exit node, which is zero if there is none.
func (e *exitChoice) current() identity.ID {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.id
}

// watch returns the exit node, and a channel that closes when it changes.
func (e *exitChoice) watch() (identity.ID, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.changed == nil {
		e.changed = make(chan struct{})
	}
	return e.id, e.changed
}

func (e *exitChoice) set(id identity.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if id != e.id && e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
	e.id = id
}
