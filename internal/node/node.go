// Package node wires the parts of tunneld into one running member of a session.
// [Host], [Join] and [Resume] get it a roster, and assemble builds the rest in order.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/files"
	"tunneld/internal/feature/flows"
	"tunneld/internal/feature/forward"
	"tunneld/internal/feature/guests"
	"tunneld/internal/feature/names"
	"tunneld/internal/feature/portal"
	"tunneld/internal/feature/relays"
	"tunneld/internal/feature/routing"
	"tunneld/internal/feature/signin"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/machine/portmap"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
)

// A Node is a member that is up. Its methods and its parts are safe for concurrent use.
type Node struct {
	Roster    *ledger.Ledger
	Transport *transport.Transport
	Standing  *join.Standing
	Control   *control.Control
	Authority *authority.Authority
	SignIn    *signin.Service
	Access    *access.Guard
	Flows     *flows.Service
	Observer  *status.Observer
	Relays    *relays.Service
	Routing   *routing.Service
	Guests    *guests.Service
	Portal    *portal.Service
	Names     *names.Service
	Streams   *stream.Streams
	Forward   *forward.Service
	Files     *files.Service

	cfg      Config
	key      identity.Key
	hosting  store.Hosting
	site     *authority.Site // nil but on the host
	tasks    *task.Group     // stopped first when the node closes
	broken   task.Signal
	settings atomic.Pointer[settings.Values]
	mapper   atomic.Pointer[portmap.Mapper] // nil while port mapping is off

	reporters []reporter
	checkers  []doctor.Checker
	closers   []func() error
	closed    sync.Once
}

// A part may be a reporter, a checker, a talker and an [io.Closer].
type (
	// A reporter adds to a status, whose peers are already listed. It returns when
	// ctx ends, and sends nothing to idle peers but the gateways of guests.
	reporter interface {
		Report(ctx context.Context, report *api.Status)
	}
	checker interface {
		Check(ctx context.Context) []doctor.Finding
	}
	talker interface {
		Topic(*control.Conversation) func(*pb.Control)
	}
)

// add plugs a part into status, doctor, control and Close, as far as it has the methods.
func add[Part any](n *Node, part Part) Part {
	if r, ok := any(part).(reporter); ok {
		n.reporters = append(n.reporters, r)
	}
	if c, ok := any(part).(checker); ok {
		n.checkers = append(n.checkers, c.Check)
	}
	if t, ok := any(part).(talker); ok {
		n.Control.Handle(t.Topic)
	}
	if c, ok := any(part).(io.Closer); ok {
		n.onClose(c.Close)
	}
	return part
}

// Status describes the session as this node sees it.
func (n *Node) Status(ctx context.Context) api.Status {
	ctx, cancel := context.WithTimeout(ctx, status.Timeout)
	defer cancel()
	report := n.Observer.Status(ctx)
	for _, r := range n.reporters {
		r.Report(ctx, &report)
	}
	for i := range report.Peers {
		if report.Peers[i].Online {
			report.Peers[i].Unknown, report.Peers[i].LastSeen = false, time.Time{}
		}
	}
	return report
}

// Examine runs the node's checkers. It sends to servers, those of forwards included, to relays, and to no other peer.
func (n *Node) Examine(ctx context.Context) []doctor.Finding {
	return doctor.Run(ctx, append([]doctor.Checker{n.checkNetwork}, n.checkers...)...)
}

func (n *Node) checkNetwork(ctx context.Context) []doctor.Finding {
	mapper := n.mapper.Load()
	network := doctor.Network{Port: n.cfg.Port, NoSpray: !n.enabled(settings.Spray), NoPortMap: mapper == nil}
	if mapper != nil {
		network.Mapping = mapper.Status(ctx)
	}
	return n.Observer.CheckNetwork(ctx, network)
}

// Gauges describes the node in numbers. Unlike Status, it asks nothing of the network.
func (n *Node) Gauges() status.Gauges {
	g := n.Observer.Gauges()
	if server := n.site.Server(n.Roster.Current()); server != nil {
		g.Rendezvous = server.Census()
	}
	return g
}

// Connect remembers an address at which a peer can be reached, and tries it.
func (n *Node) Connect(ctx context.Context, req api.ConnectRequest) error {
	m, err := status.FindPeer(n.Roster, req.Peer)
	if err != nil {
		return err
	}
	if err := n.Transport.Book.Pin(ctx, m.ID, req.Address); err != nil {
		return err
	}
	n.Control.Open(m.ID) // its roster may say where the servers have gone
	return nil
}

// Broken yields once the interface is gone, which only a new node can repair.
func (n *Node) Broken() <-chan struct{} { return n.broken }

// Done is closed when Close begins.
func (n *Node) Done() <-chan struct{} { return n.tasks.Context().Done() }

// onClose has Close call f, before whatever was registered earlier.
func (n *Node) onClose(f func() error) { n.closers = append(n.closers, f) }

func (n *Node) closeIf(err *error) {
	if *err != nil {
		n.Close()
	}
}

// Close says goodbye to linked peers, removes the interface and frees the
// ports. It takes no more than a moment, whatever the network does.
func (n *Node) Close() (err error) {
	n.closed.Do(func() {
		n.tasks.Stop()
		for _, f := range slices.Backward(n.closers) {
			err = errors.Join(err, f())
		}
	})
	if err != nil {
		return fmt.Errorf("the node did not stop cleanly: %w", err)
	}
	return nil
}
