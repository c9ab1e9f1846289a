package rendezvous

import (
	"context"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/wire"
)

// A sender carries datagrams to nodes. Write is that of an [underlay.Conn]: it
// borrows a batch, does not wait for the receiver, and may be called by many
// goroutines. Senders are comparable.
type sender interface {
	Write(batch []byte, segment int, to netip.AddrPort) error
}

// A route is where a datagram came from, and so the way back.
type route struct {
	via  sender
	addr netip.AddrPort
}

func (r route) send(datagram []byte) {
	_ = r.via.Write(datagram, len(datagram), r.addr) // an error is a lost datagram
}

// A node is what the server knows of a key that sent an authentic Hello. It
// outlives its bindings for as long as their Hellos could be replayed.
type node struct {
	id      identity.ID
	key     [32]byte
	boots   []*boot // earliest first
	heard   time.Time
	relayed *rate.Limiter // bytes that it sends; nil for no limit
}

// A boot is one run of a node.
type boot struct {
	id, seq   uint64
	challenge uint64   // not 0 once superseded
	binding   *binding // or nil
}

// A binding ties one boot of a node to a route. The fields from route on are
// under Server.mu.
type binding struct {
	number   uint64
	node     *node
	boot     *boot
	ctx      context.Context // ends with the binding
	cancel   context.CancelFunc
	redials  *rate.Limiter
	requests *rate.Limiter
	notes    mailbox

	route       route
	former      route // the line that it last left for one of another kind, if any
	left        time.Time
	heard       time.Time
	deadline    time.Time          // for a binding that is not a member's
	pending     *source            // charged until the binding first registers
	hangUp      context.CancelFunc // ends its latest connection
	participant *participant
}

// bindings is the table of who is where.
type bindings struct {
	ctx       context.Context
	relayPace rateLimit // zero for no limit
	sources   sources
	nodes     map[identity.ID]*node
	byRoute   map[route]*binding
	byFormer  map[route]*binding // for datagrams that were sent before a node knew of its move
	byNumber  map[uint64]*binding
	pending   int
}

func (n *node) boot(id uint64) *boot {
	if n != nil {
		for _, b := range n.boots {
			if b.id == id {
				return b
			}
		}
	}
	return nil
}

// running returns the earliest boot's binding, which alone may register,
// and whether a later boot has one too.
func (n *node) running() (first *binding, cloned bool) {
	for _, b := range n.boots {
		if b.binding != nil {
			if first != nil {
				return first, true
			}
			first = b.binding
		}
	}
	return first, false
}

// challenge returns what the cookie of a Hello must vouch for. No Hello that a
// boot made before it was superseded can have that cookie.
func (t *bindings) challenge(hello wire.Hello) uint64 {
	if b := t.nodes[hello.Node].boot(hello.Boot); b != nil {
		return b.challenge
	}
	return 0
}

func (t *bindings) hasRoom(from *source) bool {
	return t.pending < maxPending && from.pending < maxPendingPerSource
}

// bind acts on an authentic Hello, and returns the binding's number or 0.
func (t *bindings) bind(hello wire.Hello, key [32]byte, from route, now time.Time) uint64 {
	n := t.nodes[hello.Node]
	run := n.boot(hello.Boot)
	if run != nil && hello.Seq <= run.seq {
		return 0
	}
	if run == nil || run.binding == nil {
		source := t.sources.of(from.addr.Addr())
		if !t.hasRoom(source) {
			return 0
		}
		if n == nil {
			n = &node{id: hello.Node, key: key}
			if t.relayPace != (rateLimit{}) {
				n.relayed = t.relayPace.limiter()
			}
			t.nodes[n.id] = n
		}
		if run == nil {
			run = t.restart(n, hello.Boot)
		}
		t.open(n, run, source, now)
	}
	b := run.binding
	run.seq, b.heard, n.heard = hello.Seq, now, now
	t.move(b, from)
	return b.number
}

// restart supersedes every earlier boot of n by a new one.
func (t *bindings) restart(n *node, id uint64) *boot {
	for _, earlier := range n.boots {
		earlier.challenge = nonZero()
		if earlier.binding != nil {
			t.end(earlier.binding)
		}
	}
	if len(n.boots) == maxBoots {
		n.boots = slices.Delete(n.boots, 0, 1)
	}
	run := &boot{id: id}
	n.boots = append(n.boots, run)
	return run
}

// open makes a binding. If run was superseded and has proved that it still
// runs, the later boot is a clone, and loses its place.
func (t *bindings) open(n *node, run *boot, source *source, now time.Time) {
	before, _ := n.running()
	b := &binding{
		number: nonZero(), node: n, boot: run,
		redials: redialPace.limiter(), requests: requestPace.limiter(),
		deadline: now.Add(registerGrace), pending: source,
	}
	b.notes.in, b.notes.out = newNoteKey(n.key, b.number, nodeNotePurpose), newNoteKey(n.key, b.number, serverNotePurpose)
	b.ctx, b.cancel = context.WithCancel(t.ctx)
	run.binding, run.challenge = b, 0
	t.byNumber[b.number] = b
	t.pending++
	source.pending++

	if before != nil && before.participant != nil {
		if first, _ := n.running(); first == b {
			before.participant.dismiss(errCloned)
		} else {
			before.participant.notify()
		}
	}
}

func (t *bindings) move(b *binding, to route) {
	if b.route == to {
		return
	}
	if displaced := t.byRoute[to]; displaced != nil {
		t.end(displaced)
	}
	if b.route.via != nil && !b.route.replacedBy(to) {
		t.forgetFormer(b)
		b.former, b.left, t.byFormer[b.route] = b.route, b.heard, b
	}
	delete(t.byRoute, b.route)
	b.route = to
	t.byRoute[to] = b
}

// replacedBy reports whether a move means that the node has lost r's address, which may
// soon be another machine's. After any other move it goes on using r until it hears of that.
func (r route) replacedBy(to route) bool {
	return !r.isStream() && !to.isStream() && r.addr.Addr().Is4() == to.addr.Addr().Is4()
}

func (t *bindings) forgetFormer(b *binding) {
	if t.byFormer[b.former] == b {
		delete(t.byFormer, b.former)
	}
	b.former = route{}
}

// at returns the binding whose datagrams come by a route, or nil.
func (t *bindings) at(from route) *binding {
	if b := t.byRoute[from]; b != nil {
		return b
	}
	return t.byFormer[from]
}

// settle stops counting b as pending.
func (t *bindings) settle(b *binding) {
	if b.pending != nil {
		t.pending--
		b.pending.pending--
		b.pending = nil
	}
}

func (t *bindings) end(b *binding) {
	if b.participant != nil {
		b.participant.dismiss(context.Canceled)
	}
	t.settle(b)
	b.cancel()
	b.boot.binding = nil
	delete(t.byRoute, b.route)
	t.forgetFormer(b)
	delete(t.byNumber, b.number)
	if survivor, _ := b.node.running(); survivor != nil && survivor.participant != nil {
		survivor.participant.notify()
	}
}

func (t *bindings) expire(now time.Time) {
	for _, b := range t.byNumber {
		if now.Sub(b.heard) > wire.BindingLife || !b.participant.member() && now.After(b.deadline) {
			t.end(b)
		} else if b.former.via != nil && now.Sub(b.left) > wire.BindingLife {
			t.forgetFormer(b)
		}
	}
	for id, n := range t.nodes {
		if b, _ := n.running(); b != nil {
			continue
		}
		if now.Sub(n.heard) > 2*cookiePeriod || len(t.nodes)-len(t.byNumber) > maxIdleNodes {
			delete(t.nodes, id)
		}
	}
}

// extend gives a binding that has not registered more time to do so.
func (b *binding) extend(d time.Duration) {
	if b.participant == nil {
		b.deadline = time.Now().Add(d)
	}
}

func nonZero() uint64 { return 1 + rand.Uint64N(math.MaxUint64) }
