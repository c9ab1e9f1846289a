package transport

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
)

// isolationLook is how often links are held to a policy that isolates, whose rules may end by the clock.
const isolationLook = time.Second

// An isolation is that of the current roster.
type isolation struct {
	roster ledger.View
	mu     sync.Mutex
	latest rulebook.Isolation
}

func (i *isolation) current() rulebook.Isolation {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.latest = i.latest.At(i.roster.Current())
	return i.latest
}

// Parted reports whether the policy gives two members no path to each other.
func (t *Transport) Parted(a, b identity.ID) bool { return t.isolation.current().Parts(a, b) }

// Unlinked reports whether it gives them no link. A relay has paths without links.
func (t *Transport) Unlinked(a, b identity.ID) bool { return t.isolation.current().Unlinks(a, b) }

// Shuns is Unlinked, for this node and a peer.
func (t *Transport) Shuns(peer identity.ID) bool { return t.Unlinked(t.isolation.roster.Self(), peer) }

// dropShunned ends each link for which the policy no longer has a reason, until ctx ends.
func (t *Transport) dropShunned(ctx context.Context) {
	v := t.isolation.roster
	isolating := func(r *roster.Roster) bool {
		return r != nil && t.isolation.current().InForce() && !r.BringsNews(v.Self())
	}
	for ledger.Await(ctx, v, isolating) && task.Sleep(ctx, isolationLook) {
		for _, peer := range t.Mux.Linked() {
			if t.Shuns(peer) {
				t.Drop(peer)
			}
		}
	}
}
