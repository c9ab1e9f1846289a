package transport

import (
	"cmp"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// Barrier says why two members may have no link, or is nil. One that is inactive links
// only to those from whom it can hear of its renewal.
func Barrier(r *roster.Roster, a, b identity.ID) error {
	if r.BringsNews(a) || r.BringsNews(b) {
		return nil
	}
	now := time.Now()
	return cmp.Or(r.WhyInactive(a, now), r.WhyInactive(b, now))
}

// Lapse ends this node's links with a member whose access has ended, which may be the node
// itself, and so every stream that either end has open. It does not block.
func (t *Transport) Lapse(id identity.ID) {
	r, self := t.admission.Roster.Current(), t.admission.Roster.Self()
	peers := []identity.ID{id}
	if id == self {
		peers = t.Mux.Linked()
	}
	for _, peer := range peers {
		if Barrier(r, self, peer) != nil {
			t.Drop(peer)
		} else {
			t.Mux.Drop(peer) // the path stays, for the next link
		}
	}
}
