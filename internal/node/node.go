// Package node joins the layers of tunneld into one running member of a
// session. It is made of small parts, which [Node.assemble] puts together. A
// new feature is one more part, and plugs in with
//
//   - ledger.follow to react to a change of the roster, and ledger.change to make one;
//   - mux.Handle to serve a kind of stream, and guard.admit to hold it to the policy;
//   - a field of pb.Control and a topic to exchange control messages;
//   - a reporter to add to the status, and a checker to add to doctor;
//   - Node.onClose to undo its work.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/doctor"
	"tunneld/internal/metrics"
	"tunneld/internal/portmap"
	"tunneld/internal/roster"
	"tunneld/internal/settings"
	"tunneld/internal/store"
	"tunneld/internal/underlay"
	"tunneld/rendezvous"
)

// Config is what a node needs of its machine.
type Config struct {
	Network underlay.Network
	// Proxy, which may be nil, names the proxy on the way to a server's TCP port.
	Proxy func(*http.Request) (*url.URL, error)
	// Store stays the caller's, and must outlive the node.
	Store *store.Store
	// Port is the one UDP port for peers and servers.
	Port uint16
	// ServerPort is the first of an embedded rendezvous's two; 0 is the usual one.
	ServerPort uint16
	MTU        int
	// Meter, which may be nil, takes the counts of traffic and drops.
	Meter *metrics.Meter
	// OpenDevice makes the interface, which the node closes.
	OpenDevice func(addrs []netip.Prefix, mtu int) (wgtun.Device, error)
	// DialLocal reaches the node's own virtual address for a peer's forward. The
	// connection must have CloseWrite. With nil, the kernel is asked for that very
	// address, so a service that listens only on loopback stays private.
	DialLocal func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	// LocalNetworks lists what a session's range must stay clear of.
	LocalNetworks func() ([]netip.Prefix, error)
	// Kernel, which may be nil, sets up subnet routes, exit nodes and forwarding.
	Kernel Kernel
	// DefaultRoute names the router to ask for a port mapping. With nil, none is asked.
	DefaultRoute func() portmap.Route
	// Resolver is made to answer for members' names. With nil, none is.
	Resolver Resolver
	// Settings are those at the start; see [Node.Configure].
	Settings settings.Values
	Log      *slog.Logger
}

// core is what all the parts of a node share.
type core struct {
	Config
	key     identity.Key
	self    identity.ID
	session identity.Session
	host    identity.ID
	ledger  *ledger
	exit    exitChoice
	offered atomic.Pointer[roster.Routes]   // by this machine, whether or not the host has heard
	inForce atomic.Pointer[settings.Values] // nil while Settings are
	tasks   *tasks                          // stopped first when the node closes

	standing context.Context // ends when the node is outdated
	outdate  context.CancelFunc
}

func (c *core) hosting() bool { return c.self == c.host }

// A Node is a member that is up. Its methods are safe for concurrent use.
type Node struct {
	*core
	transport  *transport
	guard      *guard
	servers    *servers
	control    *control
	routing    *routing
	keeper     *keeper
	gateway    *gateway
	offers     *offers
	advertiser *advertiser // the host's
	reporters  []reporter
	checkers   []doctor.Checker
	mapper     atomic.Pointer[portmap.Mapper] // nil while port mapping is off
	names      *names                         // nil without a Resolver

	allowance allowance
	tickets   tickets
	line      line

	closers []func() error
	closed  sync.Once
}

func newNode(cfg Config, key identity.Key, host identity.ID) *Node {
	if cfg.Meter == nil {
		cfg.Meter = new(metrics.Meter)
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	standing, outdate := context.WithCancel(context.Background())
	return &Node{core: &core{
		standing: standing,
		outdate:  outdate,
		Config:   cfg,
		key:      key,
		self:     key.ID(),
		session:  identity.SessionOf(host),
		host:     host,
		ledger:   newLedger(cfg.Store),
		tasks:    newTasks(context.Background()),
	}}
}

// Resume brings the stored membership up. It does not wait for the network.
func Resume(cfg Config) (_ *Node, err error) {
	key, r, ok, err := cfg.Store.Membership()
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, errors.New("this machine is in no session; host one with `tunneld up --host`, or join one with `tunneld up INVITE`")
	}
	if _, member := r.Member(key.ID()); !member {
		return nil, rendezvous.ErrRemoved
	}
	n := newNode(cfg, key, r.Host().ID)
	defer n.closeIf(&err)
	n.ledger.roster.Store(r)
	n.ledger.stored.Store(true)
	if n.hosting() {
		if err := n.resumeHosting(); err != nil {
			return nil, err
		}
	} else if err := n.listen(nil); err != nil {
		return nil, err
	}
	if err := n.assemble(); err != nil {
		return nil, err
	}
	n.transport.book.forgetRemoved()
	n.transport.book.greetRecent()
	return n, nil
}

// listen starts the parts that work without a roster. A joiner gives its pass.
func (n *Node) listen(pass []byte) (err error) {
	n.servers = &servers{core: n.core, pass: pass}
	if n.transport, err = newTransport(n.core, pass, n.servers.locate); err != nil {
		return err
	}
	n.onClose(n.transport.close)
	n.servers.socket = n.transport.socket
	n.onClose(n.servers.close)
	return nil
}

// assemble starts the parts that need a roster.
func (n *Node) assemble() error {
	if err := n.loadRoutePrefs(); err != nil {
		return err
	}
	t := n.transport
	n.guard = newGuard(n.core)
	n.onClose(n.guard.close)
	tunnel, err := newTunnel(n.core, t.mux, n.guard.filter)
	if err != nil {
		return err
	}
	n.onClose(tunnel.close)

	control := newControl(n.core, t)
	n.control = control
	introductions := &introductions{core: n.core, socket: t.socket, control: control}
	attendance := &attendance{core: n.core, mux: t.mux, control: control}
	control.start(gossip(n.core), farewell(t), introductions.topic, attendance.topic, n.startRouting(tunnel))
	n.onClose(control.close)
	t.paths.onSeek(introductions.seek)

	if n.hosting() {
		t.mux.Handle(joinHeader, (&admissions{core: n.core}).serve)
		t.mux.Handle(leaveHeader, n.serveLeave)
		n.tasks.start(n.advertiser.watch)
		n.tasks.start((&sweeper{core: n.core, transport: t, servers: n.servers}).run)
	}

	n.ledger.follow(n.guard.follow)
	n.ledger.follow(tunnel.follow)
	n.ledger.follow(t.follow)
	n.ledger.follow(control.follow)
	n.ledger.follow(n.followSelf)

	n.reporters = append(n.reporters, n.servers.report, attendance.report, n.guard.report, t.report, n.reportClones, n.reportRoutes)

	n.startGateway(tunnel)
	t.mux.Handle(forwardHeader, n.serveForward)
	t.mux.Handle(receiptsHeader, n.serveReceipts)
	t.mux.Handle(filesHeader, n.serveFiles)

	t.gate.open.Store(true)
	n.servers.start()
	n.mapPort()
	n.onClose(n.unmapPort)
	for _, peer := range t.mux.Linked() { // a joiner's, to the host
		control.open(peer)
	}
	n.tasks.start(introductions.stayWithHost)
	n.tasks.start(n.offers.deliver)
	n.tasks.start(n.askAround)
	n.startNames()
	n.startKeeper(tunnel)
	return nil
}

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
		n.tasks.stop()
		for _, f := range slices.Backward(n.closers) {
			err = errors.Join(err, f())
		}
	})
	if err != nil {
		return fmt.Errorf("the node did not stop cleanly: %w", err)
	}
	return nil
}
