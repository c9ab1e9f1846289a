package node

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

// askPresence returns whom each server sees: nil for one that does not answer.
func askPresence(ctx context.Context, servers []*server) []map[identity.ID]rendezvous.Presence {
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	seen := make([]map[identity.ID]rendezvous.Presence, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() {
			if s.connecting() && s.Ready(patience) != nil {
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
