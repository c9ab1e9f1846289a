package node

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/invite"
	"tunneld/internal/roster"
	"tunneld/mux"
)

const (
	// maxVisitors bounds the machines that are joining at once, and
	// maxVisitorsPerInvite keeps the holder of one invite from taking all places.
	maxVisitors          = 256
	maxVisitorsPerInvite = 64
	// visitLife is how long a pass keeps a place.
	visitLife = 30 * time.Second
	// maxKnocks is how many strangers are remembered, in case they are members
	// that our roster does not list yet.
	maxKnocks = 32
)

var errVisitor = errors.New("only members may open this stream")

// A gate decides who may make this node keep state, and what they may open.
// Members may; so may, at the host and for a short while, visitors: machines
// that show the pass of an invite.
type gate struct {
	*core
	open   atomic.Bool                       // false until the node can answer
	opened atomic.Pointer[func(identity.ID)] // told of each stream that a member opens
	evict  func(identity.ID)                 // called when a visit ends without admission

	mu       sync.Mutex
	visitors map[identity.ID]identity.ID // to the key of the invite
	knocks   []identity.ID
}

// admit reports whether to talk to peer. A pass comes only from a peer that
// has proved its key. It never blocks.
func (g *gate) admit(peer identity.ID, pass []byte) bool {
	r := g.ledger.current()
	switch {
	case !g.open.Load() || peer == g.self:
		return false
	case r == nil:
		return peer == g.host
	case isMember(r, peer):
		return true
	case r.Removed(peer):
		return g.hosting() && g.visitToBeTold(peer)
	case g.hosting():
		return g.visit(r, peer, pass)
	}
	g.knock(peer)
	return false
}

// authorize says whether an admitted peer may open a stream.
func (g *gate) authorize(peer identity.ID, h mux.Header) error {
	if h.Method == joinHeader.Method {
		return nil
	}
	if r := g.ledger.current(); r != nil && r.Removed(peer) {
		return &mux.Error{Code: codeRemoved, Text: "this machine was removed from the session"}
	} else if !isMember(r, peer) {
		return errVisitor
	}
	if opened := g.opened.Load(); opened != nil {
		(*opened)(peer)
	}
	return nil
}

// visit lets in the holder of any invite that the roster lists, even a spent
// one, so that it can be told why it may not join.
func (g *gate) visit(r *roster.Roster, peer identity.ID, pass []byte) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.visitors[peer]; ok {
		return true
	}
	if len(pass) == 0 || len(g.visitors) >= maxVisitors {
		return false
	}
	key, err := invite.CheckPass(pass, peer, g.session)
	if err != nil {
		return false
	}
	if _, ok := r.Invite(key); !ok || g.visiting(key) >= maxVisitorsPerInvite {
		return false
	}
	g.visitors[peer] = key
	g.expire(peer)
	return true
}

// visitToBeTold lets a removed member in, only to refuse its streams with
// codeRemoved. All of them together count as the holders of one invite.
func (g *gate) visitToBeTold(peer identity.ID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.visitors[peer]; ok {
		return true
	}
	if len(g.visitors) >= maxVisitors || g.visiting(identity.ID{}) >= maxVisitorsPerInvite {
		return false
	}
	g.visitors[peer] = identity.ID{}
	g.expire(peer)
	return true
}

func (g *gate) visiting(inviteKey identity.ID) (count int) {
	for key := range maps.Values(g.visitors) {
		if key == inviteKey {
			count++
		}
	}
	return count
}

func (g *gate) expire(visitor identity.ID) {
	g.tasks.after(visitLife, func() {
		g.mu.Lock()
		delete(g.visitors, visitor)
		g.mu.Unlock()
		if !isMember(g.ledger.current(), visitor) {
			g.evict(visitor)
		}
	})
}

func (g *gate) knock(peer identity.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.Contains(g.knocks, peer) {
		return
	}
	if len(g.knocks) == maxKnocks {
		g.knocks = slices.Delete(g.knocks, 0, 1)
	}
	g.knocks = append(g.knocks, peer)
}

// settle frees the places of visitors that r has admitted, and returns those
// of its members that were turned away before we knew of them.
func (g *gate) settle(r *roster.Roster) (waiting []identity.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.visitors, func(peer, _ identity.ID) bool { return isMember(r, peer) })
	g.knocks = slices.DeleteFunc(g.knocks, func(peer identity.ID) bool {
		known := isMember(r, peer)
		if known {
			waiting = append(waiting, peer)
		}
		return known
	})
	return waiting
}

func isMember(r *roster.Roster, id identity.ID) bool {
	if r == nil {
		return false
	}
	_, ok := r.Member(id)
	return ok
}
