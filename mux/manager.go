package mux

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tunneld/identity"
)

// crossedPause is how long the loser of a tie waits for the winning Connection
// before it asks again.
const crossedPause = 20 * time.Millisecond

var connectionHeader = Header{Kind: Duplex, Method: "connection", Version: 1}

// A ConnectionManager keeps the Connections of one Mux.
type ConnectionManager interface {
	// Connect returns the Connection to a peer. There is at most one per peer,
	// cached on both sides, even when both dial at once.
	Connect(context.Context, identity.ID) (Connection, error)
	// Close closes every Connection gracefully, and waits for the callbacks.
	Close() error
}

type manager struct {
	mux    *Mux
	header Header
	accept func(identity.ID, Connection)
	ctx    context.Context // cancelled, under mu, by Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	cached   map[identity.ID]*connection
	retiring map[identity.ID]*connection
	opening  map[identity.ID]chan struct{} // closed when the attempt is over
}

// NewConnectionManager returns the one manager of m. It calls accept, in a
// goroutine of its own, for each Connection that a peer opens. Connect returns
// those Connections too, so the same value may come by both ways.
func NewConnectionManager(m *Mux, accept func(identity.ID, Connection)) ConnectionManager {
	return m.Connections(connectionHeader.Method, nil, accept)
}

// Connections returns a manager like [NewConnectionManager]'s, for Connections under
// a method of their own. They are apart from all others, and keep their link open.
// Those that peers open must pass admit, as in [Mux.HandleIf].
func (m *Mux) Connections(method Method, admit func(*Stream) bool, accept func(identity.ID, Connection)) ConnectionManager {
	cm := &manager{
		mux:      m,
		header:   Header{Kind: connectionHeader.Kind, Method: method, Version: connectionHeader.Version},
		accept:   accept,
		cached:   make(map[identity.ID]*connection),
		retiring: make(map[identity.ID]*connection),
		opening:  make(map[identity.ID]chan struct{}),
	}
	cm.ctx, cm.cancel = context.WithCancel(context.Background())
	m.HandleIf(cm.header, admit, cm.serve)
	return cm
}

func (cm *manager) Connect(ctx context.Context, peer identity.ID) (Connection, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, ErrUnreachable)
	defer cancel()
	defer context.AfterFunc(cm.ctx, cancel)()
	for ctx.Err() == nil && cm.ctx.Err() == nil {
		c, busy := cm.claim(peer)
		if c != nil {
			c.stream.link.use(0, closeTimeout)
			return c, nil
		}
		var pause <-chan time.Time
		if busy == nil {
			c, err := cm.open(ctx, peer)
			if err == nil {
				return c, nil
			}
			if ctx.Err() == nil && !hasCode(err, codeCrossed) && !worthRedial(err) {
				return nil, err
			}
			pause = time.After(crossedPause)
		}
		select {
		case <-busy:
		case <-pause:
		case <-ctx.Done():
		}
	}
	if cm.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	return nil, context.Cause(ctx)
}

// claim returns the cached Connection, or else the attempt in progress. If there
// is neither, the attempt is the caller's, and it must call release.
func (cm *manager) claim(peer identity.ID) (*connection, <-chan struct{}) {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	if c := cm.cached[peer]; c != nil && c.live() {
		return c, nil
	}
	if busy := cm.opening[peer]; busy != nil {
		return nil, busy
	}
	cm.opening[peer] = make(chan struct{})
	return nil, nil
}

func (cm *manager) release(peer identity.ID) {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	close(cm.opening[peer])
	delete(cm.opening, peer)
}

// open makes the attempt that its caller has claimed. The peer's first message,
// an empty one, says that the stream is the Connection.
func (cm *manager) open(ctx context.Context, peer identity.ID) (*connection, error) {
	defer cm.release(peer)
	s, err := cm.mux.Open(ctx, peer, cm.header)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { s.Abort(CodeClosed, "") })
	if _, err = s.Next(); !stop() || err != nil {
		s.Abort(CodeClosed, "")
		return nil, errors.Join(err, ctx.Err())
	}
	return cm.install(s, nil)
}

// serve takes a stream that the peer opened. The lower ID breaks ties: it turns
// the stream down if it has a Connection or is opening one.
func (cm *manager) serve(s *Stream) {
	if c, err := cm.welcome(s); err == nil {
		<-c.done
	}
}

func (cm *manager) welcome(s *Stream) (*connection, error) {
	if cm.mux.arbitrates(s.Peer()) {
		if c, busy := cm.claim(s.Peer()); c != nil || busy != nil {
			s.Abort(codeCrossed, "")
			return nil, &Error{Code: codeCrossed}
		}
		defer cm.release(s.Peer())
	}
	if err := s.Send(nil); err != nil {
		return nil, err
	}
	return cm.install(s, cm.accept)
}

// install makes s the Connection to its peer, and tells announce unless it is nil.
func (cm *manager) install(s *Stream, announce func(identity.ID, Connection)) (*connection, error) {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	if cm.ctx.Err() != nil {
		s.Abort(CodeClosed, "")
		return nil, net.ErrClosed
	}
	peer, c := s.Peer(), newConnection(s)
	if old := cm.cached[peer]; old != nil {
		if older := cm.retiring[peer]; older != nil {
			older.stream.Abort(CodeClosed, "") // each may hold a whole message
		}
		cm.retiring[peer] = old
		cm.tasks.Go(func() { cm.retire(old) })
	}
	cm.cached[peer] = c
	cm.tasks.Go(func() {
		c.receive()
		cm.mu.Lock()
		defer cm.mu.Unlock()
		if cm.cached[peer] == c {
			delete(cm.cached, peer)
		}
	})
	if announce != nil {
		cm.tasks.Go(func() { announce(peer, c) })
	}
	return c, nil
}

// retire gives a Connection that was replaced the time to finish closing.
func (cm *manager) retire(c *connection) {
	select {
	case <-c.done:
	case <-time.After(closeTimeout):
		c.stream.Abort(CodeClosed, "")
	}
	cm.mu.Lock()
	defer cm.mu.Unlock()
	if peer := c.stream.Peer(); cm.retiring[peer] == c {
		delete(cm.retiring, peer)
	}
}

func (cm *manager) Close() error {
	cm.mux.Handle(cm.header, nil)
	cm.mu.Lock()
	cm.cancel()
	connections := slices.Collect(maps.Values(cm.cached))
	cm.mu.Unlock()

	var closing errgroup.Group
	for _, c := range connections {
		closing.Go(c.Close)
	}
	defer cm.tasks.Wait()
	return closing.Wait()
}
