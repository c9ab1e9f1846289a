package servers

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/rendezvous"
)

// lateServerWait is how much longer servers that are still connecting are waited
// for, once another has answered.
const lateServerWait = 50 * time.Millisecond

// Presence returns whom each server sees: nil for one that does not answer.
func Presence(ctx context.Context, servers []*Server) []map[identity.ID]rendezvous.Presence {
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	seen := make([]map[identity.ID]rendezvous.Presence, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() {
			if s.Connecting() && s.Ready(patience) != nil {
				return
			}
			// A joiner may be refused the list for a moment, which is an answer too.
			if seen[i], _ = s.Presence(ctx); s.Err() == nil {
				time.AfterFunc(lateServerWait, giveUp)
			}
		})
	}
	asking.Wait()
	return seen
}

// Cloned reports whether a server sees another running machine with this key, and
// whether it prefers that one, which started earlier.
func (s *Set) Cloned() (cloned, later bool) {
	for _, server := range s.All() {
		if server.Cloned() {
			cloned, later = true, later || server.Err() != nil
		}
	}
	return cloned, later
}
