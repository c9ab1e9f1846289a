package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

// ErrNotRegistered is a Client's state while it has neither a registration nor
// a refusal.
var ErrNotRegistered = errors.New("no answer from the rendezvous; check that it is running and that its ports are open")

// A Carrier moves datagrams to and from one server, and keeps up the Hellos
// that bind this node there. Addresses, deadlines and write errors are
// ignored. Close must fail a blocked ReadFrom.
type Carrier interface {
	net.PacketConn
	// Await blocks until the node is bound. The context that it returns ends
	// when that binding is lost or replaced.
	Await(ctx context.Context) (context.Context, error)
	// Recheck asks the server now whether the binding still holds.
	Recheck()
}

// ClientConfig describes a node to one server. Its functions are called from
// one goroutine. They may call Publish, but not Close.
type ClientConfig struct {
	Key     identity.Key
	Session identity.Session
	Server  roster.Server
	// Carrier belongs to the Client, which closes it.
	Carrier Carrier
	// Mended yields when the Carrier has lost datagrams and no longer does. The
	// Client then starts over if it is waiting in vain. It may be nil.
	Mended <-chan struct{}
	// Roster returns the node's roster, or nil while it is joining.
	//
	// Deprecated: only a node has a roster. Join a session with package member.
	Roster func() *roster.Roster
	// Pass is a joiner's.
	Pass []byte
	// Apply takes an update from the server, which is not to be trusted. On
	// an admin it may have diverged. It is not called while Roster returns nil.
	//
	// Deprecated: only a node has a roster. Join a session with package member.
	Apply func(roster.Update) error
	// Private returns the node's addresses on its own networks. It may be nil.
	Private func() []netip.AddrPort
	Log     *slog.Logger // nil discards
}

// A Location is where a server believes that a member is.
type Location struct {
	// Observed is a loopback address for a node on the server's own machine,
	// and zero for one that reaches it by TCP.
	Observed netip.AddrPort
	Private  []netip.AddrPort
}

// Presence is what a server has seen of a member.
type Presence struct {
	Online   bool
	LastSeen time.Time
	// Cloned means that two running machines have the member's key.
	Cloned bool
}

// A Client keeps a node registered with one server.
type Client struct {
	config    ClientConfig
	helloKey  func() ([32]byte, error)
	notes     atomic.Pointer[noteLine] // of the latest binding
	packets   *quicSocket
	transport *quic.Transport
	published task.Signal
	replyWait replyWait
	stop      context.CancelFunc
	done      chan struct{}
	close     func() error
	level     atomic.Uint32
	presence  atomic.Pointer[map[identity.ID]Presence] // the last list, while the server would hold the next back
	listPace  *rate.Limiter                            // follows what the server charges for them

	mu    sync.Mutex
	state state
}

// A state is a Client's standing with its server.
type state struct {
	line    *line // while registered
	err     error // otherwise
	cloned  bool
	admins  []identity.ID
	changed chan struct{} // closed when the state is replaced
}

// Dial registers in the background, and again after each loss, until Close.
func Dial(config ClientConfig) *Client {
	config.Log = orDiscard(config.Log).With("server", config.Server.ID.Short())
	ctx, stop := context.WithCancel(context.Background())
	c := &Client{
		listPace:  requestPace.limiter(),
		config:    config,
		published: task.NewSignal(),
		stop:      stop,
		done:      make(chan struct{}),
		state:     state{err: ErrNotRegistered, changed: make(chan struct{})},
	}
	c.helloKey = sync.OnceValues(func() ([32]byte, error) { return config.Key.Agree(wire.HelloPurpose, config.Server.ID) })
	c.packets = newQUICSocket(func(_ uint64, packet []byte) { c.transmit(packet) }, queuedAtClient)
	c.transport = &quic.Transport{Conn: c.packets}
	var reading sync.WaitGroup
	c.close = sync.OnceValue(func() error {
		defer reading.Wait()
		c.stop()
		<-c.done
		return errors.Join(config.Carrier.Close(), c.packets.Close(), c.transport.Close())
	})
	reading.Go(c.read)
	go c.run(ctx)
	return c
}

// read parts the server's notes from its QUIC.
func (c *Client) read() {
	buffer := make([]byte, maxQUICPacket)
	for {
		n, _, err := c.config.Carrier.ReadFrom(buffer)
		if err != nil {
			return
		}
		c.replyWait.heard()
		if n == 0 || wire.Type(buffer[0]) != wire.TypeNote {
			c.packets.deliver(0, buffer[:n])
		} else if notes := c.notes.Load(); notes != nil {
			notes.receive(buffer[:n])
		}
	}
}

func (c *Client) transmit(datagram []byte) {
	_, _ = c.config.Carrier.WriteTo(datagram, virtualAddr(0)) // an error is a lost datagram
}

// Close tells the server that the node is going offline, and closes the Carrier.
func (c *Client) Close() error { return c.close() }

func (c *Client) current() state {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *Client) set(next state) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.state.changed)
	next.changed = make(chan struct{})
	c.state = next
}

// Err returns nil while the node is registered, and else why it is not.
func (c *Client) Err() error { return c.current().err }

// Cloned reports whether the server sees another running machine with this
// node's key. The one that started later is also refused, with [errCloned].
func (c *Client) Cloned() bool {
	now := c.current()
	return now.cloned || errors.Is(now.err, errCloned)
}

// Admins returns, to a joiner that is registered, the admins that the server says are
// online. Nothing vouches for it, and a server of the first release names none.
func (c *Client) Admins() []identity.ID { return c.current().admins }

// Ready waits until the node is registered or refused. It outwaits a refusal
// that may pass, such as an invite that the server has yet to hear of, and
// returns that too if ctx ends first. The Client keeps trying in either case.
func (c *Client) Ready(ctx context.Context) error {
	for {
		now := c.current()
		refusal, refused := errors.AsType[Refusal](now.err)
		if now.err == nil || refused && !refusal.passing() {
			return now.err
		}
		select {
		case <-now.changed:
		case <-c.done:
			return net.ErrClosed
		case <-ctx.Done():
			return now.err
		}
	}
}

// Publish says that Roster or Private may have a new answer. The server gets
// what it lacks. Publish does not block, and sends nothing if nothing is new.
func (c *Client) Publish() { c.published.Notify() }

// Locate asks where a member is. It waits, as Ready does, to be registered.
func (c *Client) Locate(ctx context.Context, peer identity.ID) (Location, error) {
	if err := c.Ready(ctx); err != nil {
		return Location{}, err
	}
	reply, err := c.ask(ctx, &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_Locate{Locate: &pb.LocateRequest{Node: peer[:]}}})
	location := reply.GetLocation()
	return Location{Observed: decodeAddr(location.GetObserved()), Private: decodeAddrs(location.GetPrivate())}, err
}

// Presence lists the members that the server has seen since it started. It
// fails at once if the node is not registered. A node that has asked for long lists so often
// that the server would make it wait gets the last one again.
func (c *Client) Presence(ctx context.Context) (map[identity.ID]Presence, error) {
	if recent := c.presence.Load(); recent != nil && c.Err() == nil {
		return maps.Clone(*recent), nil
	}
	reply, err := c.ask(ctx, &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_Presence{Presence: &pb.PresenceRequest{}}})
	if err != nil {
		return nil, err
	}
	seen, now := make(map[identity.ID]Presence), time.Now()
	for _, entry := range reply.GetPresence().GetEntries() {
		if id, err := identity.IDFromBytes(entry.Node); err == nil {
			silent := time.Duration(uint32(entry.SilentSeconds)) * time.Second
			seen[id] = Presence{Online: entry.Online, LastSeen: now.Add(-silent), Cloned: entry.Cloned}
		}
	}
	if wait := c.listPace.ReserveN(now, presenceCost(len(seen))).DelayFrom(now); wait > 0 {
		c.presence.Store(new(maps.Clone(seen)))
		time.AfterFunc(wait, func() { c.presence.Store(nil) })
	}
	return seen, nil
}

// ask makes a request that has one reply.
func (c *Client) ask(ctx context.Context, request *pb.RendezvousRequest) (*pb.RendezvousReply, error) {
	now := c.current()
	if now.err != nil {
		return nil, now.err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	n := now.line.ask(ctx, request)
	if n.err != nil {
		return nil, fmt.Errorf("the rendezvous did not answer: %w", cmp.Or(ctx.Err(), plain(n.err)))
	}
	if refusal := n.reply.GetRefusal(); refusal != nil {
		return nil, Refusal(refusal.Code)
	}
	return n.reply, nil
}
