// Package servers keeps a node registered with its session's rendezvous servers: with
// all of them, or in a large session with its homes and those that it visits.
package servers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/punch"
	"tunneld/rendezvous"
)

// ReachTimeout is how long hosting and joining wait for a first answer.
const ReachTimeout = 8 * time.Second

// HandoverTime is how long the host stays with a server that it has dropped, so
// that the members there hear of it.
const HandoverTime = 2 * time.Second

// StartGrace is how long a first connection may take before it counts as missing.
const StartGrace = 3 * time.Second

// Config is what a Set needs.
type Config struct {
	Key    identity.Key
	Roster ledger.View
	Apply  func(roster.Update) error
	Socket *punch.Socket
	// Linked returns the peers with which there is a link, or an attempt at one.
	Linked func() []identity.ID
	// Pass is a joiner's.
	Pass []byte
	// Embedded is the server inside this node, at its loopback address, if any.
	Embedded roster.Server
	Network  underlay.Network
	Tasks    *task.Group
	Log      *slog.Logger
}

// A Set is the servers that a node uses.
type Set struct {
	Config
	patience time.Duration // with a home that has failed
	searches searches
	due      task.Signal // of a review

	editing sync.Mutex // held while servers are chosen, dialled and left
	started bool
	tours   *rate.Limiter
	toured  time.Time

	mu    sync.Mutex
	inUse []*Server // replaced, never changed in place
	lists map[identity.ID]list
}

// New returns a Set that has no servers yet.
func New(cfg Config) *Set {
	return &Set{
		Config: cfg, patience: between(minPatience, maxPatience), due: task.NewSignal(),
		tours: rate.NewLimiter(rate.Every(tourGap), tourBurst), lists: make(map[identity.ID]list),
	}
}

// A Server is a rendezvous, and the node's standing with it.
type Server struct {
	roster.Server
	Carrier *punch.Server
	*rendezvous.Client
	Dialled time.Time

	visited atomic.Bool
	// These are under Set.editing.
	failedAt time.Time // zero while it works
	leaveAt  time.Time // zero while it is needed
}

// All returns the servers in use.
func (s *Set) All() []*Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inUse
}

func (s *Set) replace(inUse []*Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse = inUse
}

// find returns nil for a server that is not in use.
func (s *Set) find(at roster.Server) *Server {
	for _, server := range s.All() {
		if server.ID == at.ID {
			return server
		}
	}
	return nil
}

// Use registers with the wanted servers and leaves the others. It is never called from
// inside a change of the roster, because a client that is being closed may be waiting
// to make one.
func (s *Set) Use(wanted []roster.Server) {
	s.editing.Lock()
	defer s.editing.Unlock()
	s.use(wanted)
}

func (s *Set) use(wanted []roster.Server) {
	wanted = slices.Clone(wanted)
	for i := range wanted {
		wanted[i] = s.reachable(wanted[i])
	}
	var inUse []*Server
	for _, old := range s.All() {
		if i := slices.IndexFunc(wanted, func(w roster.Server) bool { return sameServer(w, old.Server) }); i >= 0 {
			inUse, wanted = append(inUse, old), slices.Delete(wanted, i, i+1)
		} else {
			old.Close()
		}
	}
	for _, server := range wanted {
		inUse = append(inUse, s.dial(server))
	}
	s.replace(inUse)
}

// reachable gives the node's own server its loopback address.
func (s *Set) reachable(at roster.Server) roster.Server {
	if at.ID == s.Embedded.ID {
		return s.Embedded
	}
	return at
}

// sameServer leaves the grant out, which invites lack and a joiner's client
// takes from the roster.
func sameServer(a, b roster.Server) bool {
	return a.ID == b.ID && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.TCP, b.TCP)
}

func (s *Set) dial(at roster.Server) *Server {
	carrier := s.Socket.AddServer(at.ID, at.Addrs, at.TCP)
	client := rendezvous.Dial(rendezvous.ClientConfig{
		Key:     s.Key,
		Session: identity.SessionOf(s.Roster.Host()),
		Server:  at,
		Carrier: carrier,
		Mended:  carrier.Mended(),
		Roster:  s.Roster.Current,
		Pass:    s.Pass,
		Apply:   s.Apply,
		Private: s.Socket.Private,
		Log:     s.Log,
	})
	now := time.Now()
	return &Server{Server: at, Carrier: carrier, Client: client, Dialled: now, failedAt: now}
}

// Try registers with a server that is not in use, and leaves it again.
func (s *Set) Try(ctx context.Context, at roster.Server) error {
	ctx, cancel := context.WithTimeout(ctx, ReachTimeout)
	defer cancel()
	server := s.dial(at)
	defer server.Close()
	return server.explain(server.Ready(ctx))
}

// Start chooses among the servers that the roster names, now and from now on, and tells
// them of each change to the roster or to the machine's addresses.
func (s *Set) Start() {
	s.setStarted(true)
	r, changed := s.Roster.Watch()
	again := s.review(r)
	s.Tasks.Go(func(ctx context.Context) {
		moved := s.Network.Changes(ctx)
		s.publish()
		for {
			select {
			case <-changed:
				r, changed = s.Roster.Watch()
				s.handOver(ctx, r.Servers())
				s.publish()
			case <-moved:
				s.publish()
			case <-s.due:
			case <-again:
			case <-ctx.Done():
				return
			}
			again = s.review(r)
		}
	})
}

func (s *Set) setStarted(started bool) {
	s.editing.Lock()
	defer s.editing.Unlock()
	s.started = started
}

func (s *Set) publish() {
	for _, server := range s.All() {
		server.Publish()
	}
}

// Ready waits until one server has accepted the node, or all have refused it.
// With no servers it returns nil at once.
func (s *Set) Ready(ctx context.Context) error {
	_, errs := task.First(ctx, s.All(), func(ctx context.Context, s *Server) (struct{}, error) {
		return struct{}{}, s.explain(s.Ready(ctx))
	})
	// A refusal says more than another server's silence.
	for _, err := range errs {
		if _, refused := errors.AsType[rendezvous.Refusal](err); refused {
			return err
		}
	}
	return errors.Join(errs...)
}

// explain adds to a client's error which server it is about.
func (s *Server) explain(err error) error {
	if _, refused := errors.AsType[rendezvous.Refusal](err); refused || err == nil {
		return err
	}
	if cause := s.Cause(err); errors.Is(cause, punch.ErrNotBound) {
		err = fmt.Errorf("%w; an invite or locator from before that is of no use, so ask for a new one", cause)
	} else if !errors.Is(cause, rendezvous.ErrNotRegistered) {
		err = fmt.Errorf("%w; check that it is running and that no firewall blocks it", cause)
	}
	return fmt.Errorf("cannot reach the rendezvous at %s: %w", strings.Join(s.Addrs, ", "), err)
}

// Cause returns what lies behind one of the client's errors.
func (s *Server) Cause(err error) error {
	if unbound := s.Carrier.Status().Err; unbound != nil && errors.Is(err, rendezvous.ErrNotRegistered) {
		return unbound
	}
	return err
}

// Rebuilt reports whether the server may have a new key.
func (s *Server) Rebuilt() bool { return errors.Is(s.Carrier.Status().Err, punch.ErrNotBound) }

// Connecting reports whether it is too early to miss an answer.
func (s *Server) Connecting() bool {
	return time.Since(s.Dialled) < StartGrace && errors.Is(s.Err(), rendezvous.ErrNotRegistered)
}

// Close leaves every server.
func (s *Set) Close() error {
	s.setStarted(false)
	s.Use(nil)
	return nil
}

// handOver has a full admin tell the servers that it is about to drop.
func (s *Set) handOver(ctx context.Context, wanted []roster.Server) {
	both := slices.Clone(wanted)
	for _, old := range s.All() {
		if ledger.Role(s.Roster) == roster.RoleFull && !has(wanted, old.Server) {
			both = append(both, old.Server)
		}
	}
	if len(both) == len(wanted) {
		return
	}
	s.Use(both)
	ctx, cancel := context.WithTimeout(ctx, HandoverTime)
	defer cancel()
	for waiting := true; waiting; {
		_, changed := s.Roster.Watch()
		s.publish()
		waiting = task.Wait(ctx, changed)
	}
}

// Connected reports whether the node is registered with that server.
func (s *Set) Connected(id identity.ID) bool {
	return slices.ContainsFunc(s.All(), func(s *Server) bool { return s.ID == id && s.Err() == nil })
}
