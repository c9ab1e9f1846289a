// Package servers keeps a node registered with each rendezvous of its session.
package servers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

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
	// Pass is a joiner's.
	Pass []byte
	// Embedded is the server inside this node, at its loopback address, if any.
	Embedded roster.Server
	Network  underlay.Network
	Tasks    *task.Group
	Log      *slog.Logger
}

// A Set is the servers that a node uses. It starts with none.
type Set struct {
	Config

	mu   sync.Mutex
	list []*Server // replaced, never changed in place
}

// A Server is a rendezvous, and the node's standing with it.
type Server struct {
	roster.Server
	Carrier *punch.Server
	*rendezvous.Client
	Dialled time.Time
}

// All returns the servers in use.
func (s *Set) All() []*Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list
}

// Use registers with the wanted servers and leaves the others. One goroutine
// calls it at a time, and never from inside a change of the roster, because a
// client that is being closed may be waiting to make one.
func (s *Set) Use(wanted []roster.Server) {
	wanted = slices.Clone(wanted)
	for i := range wanted {
		if wanted[i].ID == s.Embedded.ID {
			wanted[i] = s.Embedded
		}
	}
	var list []*Server
	for _, old := range s.All() {
		if i := slices.IndexFunc(wanted, func(w roster.Server) bool { return sameServer(w, old.Server) }); i >= 0 {
			list, wanted = append(list, old), slices.Delete(wanted, i, i+1)
		} else {
			old.Close()
		}
	}
	for _, server := range wanted {
		list = append(list, s.dial(server))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = list
}

// sameServer leaves the grant out, which invites lack and a joiner's client
// takes from the roster.
func sameServer(a, b roster.Server) bool {
	return a.ID == b.ID && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.TCP, b.TCP)
}

func (s *Set) dial(at roster.Server) *Server {
	carrier := s.Socket.AddServer(at.ID, at.Addrs, at.TCP)
	return &Server{at, carrier, rendezvous.Dial(rendezvous.ClientConfig{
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
	}), time.Now()}
}

// Try registers with a server that is not in use, and leaves it again.
func (s *Set) Try(ctx context.Context, at roster.Server) error {
	ctx, cancel := context.WithTimeout(ctx, ReachTimeout)
	defer cancel()
	server := s.dial(at)
	defer server.Close()
	return server.explain(server.Ready(ctx))
}

// Start uses the servers that the roster names, now and from now on, and tells
// them of each change to the roster or to the machine's addresses.
func (s *Set) Start() {
	r, changed := s.Roster.Watch()
	s.Use(r.Servers())
	s.Tasks.Go(func(ctx context.Context) {
		moved := s.Network.Changes(ctx)
		for ctx.Err() == nil {
			for _, server := range s.All() {
				server.Publish()
			}
			select {
			case <-changed:
				r, changed = s.Roster.Watch()
				s.handOver(ctx, r.Servers())
			case <-moved:
			case <-ctx.Done():
			}
		}
	})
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

// Locate returns where the first server to know sees a peer.
func (s *Set) Locate(ctx context.Context, peer identity.ID) []netip.AddrPort {
	addrs, _ := task.First(ctx, s.All(), func(ctx context.Context, s *Server) ([]netip.AddrPort, error) {
		location, err := s.Locate(ctx, peer)
		if err == nil && !location.Observed.Addr().IsGlobalUnicast() {
			err = errors.New("the peer shares the server's machine")
		}
		return []netip.AddrPort{location.Observed}, err
	})
	return addrs
}

// Rebuilt reports whether the server may have a new key.
func (s *Server) Rebuilt() bool { return errors.Is(s.Carrier.Status().Err, punch.ErrNotBound) }

// Connecting reports whether it is too early to miss an answer.
func (s *Server) Connecting() bool {
	return time.Since(s.Dialled) < StartGrace && errors.Is(s.Err(), rendezvous.ErrNotRegistered)
}

// Close leaves every server.
func (s *Set) Close() error {
	s.Use(nil)
	return nil
}

// handOver is use for a change of the roster. The host first tells the servers
// that it is about to drop.
func (s *Set) handOver(ctx context.Context, wanted []roster.Server) {
	both := slices.Clone(wanted)
	for _, old := range s.All() {
		if ledger.Role(s.Roster) == roster.RoleFull && roster.IndexOfServer(wanted, old.ID) < 0 {
			both = append(both, old.Server)
		}
	}
	if len(both) > len(wanted) {
		s.Use(both)
		over := time.After(HandoverTime)
		for waiting := true; waiting && ctx.Err() == nil; {
			_, changed := s.Roster.Watch()
			for _, server := range s.All() {
				server.Publish()
			}
			select {
			case <-changed:
			case <-over:
				waiting = false
			case <-ctx.Done():
			}
		}
	}
	s.Use(wanted)
}

// Connected reports whether the node is registered with that server.
func (s *Set) Connected(id identity.ID) bool {
	return slices.ContainsFunc(s.All(), func(s *Server) bool { return s.ID == id && s.Err() == nil })
}
