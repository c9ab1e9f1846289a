package transport

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

const (
	// maxVisitors bounds the machines that are joining at once, and
	// maxVisitorsPerInvite keeps the holder of one invite from taking all places.
	maxVisitors          = 256
	maxVisitorsPerInvite = 64
	// VisitLife is how long a pass keeps a place.
	VisitLife = 30 * time.Second
	// maxKnocks is how many strangers are remembered, in case they are members
	// that our roster does not list yet.
	maxKnocks = 32
)

// The streams that are not for members.
const (
	JoinMethod     mux.Method = "join"     // for any visitor
	RestoredMethod mux.Method = "restored" // for one with a pass of this node's own key
)

// CodeRemoved refuses every stream of a removed member. Coming from an admin it is
// as good as the roster, which a removed member is no longer shown.
const CodeRemoved = mux.CodeApplication + 1000

var errVisitor = errors.New("only members may open this stream")

// An admission decides who may make this node keep state, and what they may open.
// Members may; so may, at an admin and for a short while, visitors: machines
// that show the pass of an invite.
type admission struct {
	Roster  ledger.View
	Tasks   *task.Group
	open    atomic.Bool                       // false until the node can answer
	called  atomic.Pointer[func(identity.ID)] // see Transport.OnCall
	evict   func(identity.ID)                 // called when a visit ends without admission
	linking func(identity.ID) bool

	mu       sync.Mutex
	visitors map[identity.ID]identity.ID // to the key of the invite
	knocks   []identity.ID
}

// admit reports whether to talk to peer. A pass comes only from a peer that
// has proved its key. It never blocks.
func (a *admission) admit(peer identity.ID, pass []byte) bool {
	r := a.Roster.Current()
	switch {
	case !a.open.Load() || peer == a.Roster.Self():
		return false
	case r == nil:
		return peer == a.Roster.Host() || a.linking(peer) // a joiner calls admins, and nobody else
	case r.Has(peer) && Barrier(r, a.Roster.Self(), peer) == nil:
		return true
	case r.Removed(peer):
		return ledger.Role(a.Roster) != roster.RoleNone && a.visitToBeTold(peer)
	case ledger.Role(a.Roster) != roster.RoleNone:
		return a.visit(r, peer, pass)
	}
	a.knock(peer)
	return false
}

// authorize says whether an admitted peer may open a stream.
func (a *admission) authorize(peer identity.ID, h mux.Header) error {
	if h.Method == JoinMethod || h.Method == RestoredMethod && a.hasOwnPass(peer) {
		return nil
	}
	if r := a.Roster.Current(); r != nil && r.Removed(peer) {
		return &mux.Error{Code: CodeRemoved, Text: "this machine was removed from the session"}
	} else if !r.Has(peer) || h.Method == RestoredMethod {
		return errVisitor
	} else if err := Barrier(r, a.Roster.Self(), peer); err != nil {
		return err
	}
	a.call(peer)
	return nil
}

func (a *admission) call(peer identity.ID) {
	if called := a.called.Load(); called != nil {
		(*called)(peer)
	}
}

// visit lets in the holder of any invite that the roster lists, even a spent
// one, so that it can be told why it may not join.
func (a *admission) visit(r *roster.Roster, peer identity.ID, pass []byte) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, ok := a.visitors[peer]; ok {
		return true
	}
	if len(pass) == 0 || len(a.visitors) >= maxVisitors {
		return false
	}
	key, err := invite.CheckPass(pass, peer, r.Session())
	if err != nil {
		return false
	}
	if !r.HonoursPass(key) || a.visiting(key) >= maxVisitorsPerInvite {
		return false
	}
	a.visitors[peer] = key
	a.expire(peer)
	return true
}

// visitToBeTold lets a removed member in, only to refuse its streams with
// CodeRemoved. All of them together count as the holders of one invite.
func (a *admission) visitToBeTold(peer identity.ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, ok := a.visitors[peer]; ok {
		return true
	}
	if len(a.visitors) >= maxVisitors || a.visiting(identity.ID{}) >= maxVisitorsPerInvite {
		return false
	}
	a.visitors[peer] = identity.ID{}
	a.expire(peer)
	return true
}

func (a *admission) hasOwnPass(peer identity.ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.visitors[peer] == a.Roster.Self()
}

func (a *admission) visiting(inviteKey identity.ID) (count int) {
	for key := range maps.Values(a.visitors) {
		if key == inviteKey {
			count++
		}
	}
	return count
}

func (a *admission) expire(visitor identity.ID) {
	a.Tasks.After(VisitLife, func() {
		a.mu.Lock()
		delete(a.visitors, visitor)
		a.mu.Unlock()
		if !a.Roster.Current().Has(visitor) {
			a.evict(visitor)
		}
	})
}

func (a *admission) knock(peer identity.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.Contains(a.knocks, peer) {
		return
	}
	if len(a.knocks) == maxKnocks {
		a.knocks = slices.Delete(a.knocks, 0, 1)
	}
	a.knocks = append(a.knocks, peer)
}

// settle frees the places of visitors that r has admitted, and returns those
// of its members that were turned away before we knew of them, or of their renewal.
func (a *admission) settle(r *roster.Roster) (waiting []identity.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.visitors, func(peer, _ identity.ID) bool { return r.Has(peer) })
	a.knocks = slices.DeleteFunc(a.knocks, func(peer identity.ID) bool {
		known := r.Has(peer) && Barrier(r, a.Roster.Self(), peer) == nil
		if known {
			waiting = append(waiting, peer)
		}
		return known
	})
	return waiting
}
