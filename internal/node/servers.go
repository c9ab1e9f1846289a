package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/punch"
	"tunneld/rendezvous"
)

// servers keeps the node registered with each rendezvous of its session.
type servers struct {
	*core
	socket *punch.Socket
	pass   []byte
	// embedded is the server inside this node, at its loopback address, if any.
	embedded roster.Server

	mu   sync.Mutex
	list []*server // replaced, never changed in place
}

type server struct {
	roster.Server
	carrier *punch.Server
	*rendezvous.Client
	dialled time.Time
}

func (s *servers) all() []*server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list
}

// use registers with the wanted servers and leaves the others. One goroutine
// calls it at a time, and never from inside a change of the roster, because a
// client that is being closed may be waiting to make one.
func (s *servers) use(wanted []roster.Server) {
	wanted = slices.Clone(wanted)
	for i := range wanted {
		if wanted[i].ID == s.embedded.ID {
			wanted[i] = s.embedded
		}
	}
	var list []*server
	for _, old := range s.all() {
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

func (s *servers) dial(at roster.Server) *server {
	carrier := s.socket.AddServer(at.ID, at.Addrs, at.TCP)
	return &server{at, carrier, rendezvous.Dial(rendezvous.ClientConfig{
		Key:     s.key,
		Session: s.session,
		Server:  at,
		Carrier: carrier,
		Mended:  carrier.Mended(),
		Roster:  s.ledger.current,
		Pass:    s.pass,
		Apply:   s.apply,
		Private: s.socket.Private,
		Log:     s.Log,
	}), time.Now()}
}

// try registers with a server that is not in use, and leaves it again.
func (s *servers) try(ctx context.Context, at roster.Server) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	server := s.dial(at)
	defer server.Close()
	return server.explain(server.Ready(ctx))
}

// start uses the servers that the roster names, now and from now on, and tells
// them of each change to the roster or to the machine's addresses.
func (s *servers) start() {
	r, changed := s.ledger.watch()
	s.use(r.Servers())
	s.tasks.start(func(ctx context.Context) {
		moved := s.Network.Changes(ctx)
		for ctx.Err() == nil {
			for _, server := range s.all() {
				server.Publish()
			}
			select {
			case <-changed:
				r, changed = s.ledger.watch()
				s.handOver(ctx, r.Servers())
			case <-moved:
			case <-ctx.Done():
			}
		}
	})
}

// first puts a question to all servers at once. It returns the first answer,
// or else every error.
func first[T any](ctx context.Context, servers []*server, ask func(context.Context, *server) (T, error)) (answer T, errs []error) {
	type result struct {
		answer T
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, len(servers))
	for _, s := range servers {
		go func() {
			answer, err := ask(ctx, s)
			results <- result{answer, err}
		}()
	}
	for range servers {
		r := <-results
		if r.err == nil {
			return r.answer, nil
		}
		errs = append(errs, r.err)
	}
	return answer, errs
}

// ready waits until one server has accepted the node, or all have refused it.
// With no servers it returns nil at once.
func (s *servers) ready(ctx context.Context) error {
	_, errs := first(ctx, s.all(), func(ctx context.Context, s *server) (struct{}, error) {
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
func (s *server) explain(err error) error {
	if _, refused := errors.AsType[rendezvous.Refusal](err); refused || err == nil {
		return err
	}
	if cause := s.cause(err); !errors.Is(cause, rendezvous.ErrNotRegistered) {
		err = fmt.Errorf("%w; check that it is running and that no firewall blocks it", cause)
	}
	return fmt.Errorf("cannot reach the rendezvous at %s: %w", strings.Join(s.Addrs, ", "), err)
}

func (s *server) cause(err error) error {
	if unbound := s.carrier.Status().Err; unbound != nil && errors.Is(err, rendezvous.ErrNotRegistered) {
		return unbound
	}
	return err
}

func (s *servers) locate(ctx context.Context, peer identity.ID) []netip.AddrPort {
	addrs, _ := first(ctx, s.all(), func(ctx context.Context, s *server) ([]netip.AddrPort, error) {
		location, err := s.Locate(ctx, peer)
		if err == nil && !location.Observed.Addr().IsGlobalUnicast() {
			err = errors.New("the peer shares the server's machine")
		}
		return []netip.AddrPort{location.Observed}, err
	})
	return addrs
}

func (s *servers) report(ctx context.Context, status *api.Status) {
	all := s.all()
	seen := askPresence(ctx, all)
	for i := range status.Peers {
		peer := &status.Peers[i]
		for _, presence := range seen {
			p := presence[peer.ID]
			peer.Online = peer.Online || p.Online
			peer.Cloned = peer.Cloned || p.Cloned
			if p.LastSeen.After(peer.LastSeen) {
				peer.LastSeen = p.LastSeen.Truncate(time.Second)
			}
		}
	}
	for _, server := range all {
		status.Servers = append(status.Servers, server.describe())
	}
	switch {
	case len(all) == 0, slices.ContainsFunc(seen, func(m map[identity.ID]rendezvous.Presence) bool { return m != nil }):
	case slices.ContainsFunc(all, (*server).connecting):
		status.Notices = append(status.Notices, "Still connecting to the rendezvous.")
	case slices.ContainsFunc(status.Servers, func(s api.Server) bool { return s.Connected }):
		status.Notices = append(status.Notices,
			"No rendezvous answered just now. Idle peers may be online though they are not shown so.")
	default:
		status.Notices = append(status.Notices,
			"No rendezvous is connected. Open paths go on, but other peers are tried only where they were last reached.")
	}
}

func (s *server) connecting() bool {
	return time.Since(s.dialled) < startGrace && errors.Is(s.Err(), rendezvous.ErrNotRegistered)
}

func (s *server) describe() api.Server {
	carrier := s.carrier.Status()
	described := api.Server{ID: s.ID, Address: carrier.Address, Connected: true, TCP: carrier.TCP, RTTms: milliseconds(carrier.RTT)}
	if err := s.Err(); err != nil {
		described.Connected, described.Error = false, s.cause(err).Error()
	}
	return described
}

func (s *servers) close() error {
	s.use(nil)
	return nil
}
