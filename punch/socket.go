package punch

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/cow"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// newcomerRate is how many unknown senders a second are worth a key agreement.
const newcomerRate = 500

// Config describes a Socket. Admit and Deliver are needed, and the other
// functions may be nil. None but Locate and Faltered may block.
type Config struct {
	Key     identity.Key
	Session identity.Session
	Network underlay.Network
	Port    uint16
	// Pass goes with every Ping, for a host that does not know us yet.
	Pass []byte
	// NoSpray forbids the methods that try many ports.
	NoSpray bool

	// Admit says whether a peer that we did not ask for may be answered.
	Admit func(peer identity.ID, pass []byte) bool
	// Shun says whether a peer must not learn where we are. No path to it is sought, even if
	// we ask for one, and its Pings and Offers are dropped.
	Shun func(peer identity.ID) bool
	// Relays says whether this node passes datagrams on from one peer to another. It is
	// asked for each batch.
	Relays func(from, to identity.ID) bool
	// Deliver lends sealed packets and QUIC datagrams. It is for the layer above to
	// prove whom they are from.
	Deliver func(from identity.ID, datagrams [][]byte)

	// Hints returns addresses at which a peer may be, and Tunneled reports
	// whether an address lies inside the tunnel. Neither may call the Socket.
	Hints    func(peer identity.ID) []netip.AddrPort
	Tunneled func(netip.Addr) bool
	// Locate returns where the servers see a peer. No other address is sprayed.
	Locate func(ctx context.Context, peer identity.ID) []netip.AddrPort
	// Restarted tells that a peer has proved a new start.
	Restarted func(peer identity.ID)
	// Reached tells that a path has come into use. addr is zero for a relay.
	Reached func(peer identity.ID, addr netip.AddrPort)
	// Faltered tells that a path in use is late to answer, so that a relay may soon be needed.
	Faltered func(peer identity.ID)
	// DialStream reaches a server at a TCP host:port, for where UDP is blocked.
	DialStream func(ctx context.Context, address string) (underlay.Conn, error)

	// Counters takes the counts of traffic, rounds and drops. It may be nil.
	//
	// Deprecated: only the daemon can read them. Leave it nil, and scrape the
	// daemon's metrics.
	Counters *tally.Counters
	Log      *slog.Logger
}

// A Socket is the node's one UDP port, and the paths that run through it. Its
// methods may be called from any goroutine.
type Socket struct {
	config    Config
	began     time.Time
	sockets   sockets
	newcomers struct{ direct, relayed *rate.Limiter }
	rechecked atomic.Int64 // an instant
	ways      atomic.Pointer[ways]
	toll      toll
	moved     chan *peer // for machine.dataMoved

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.RWMutex // guards the machine; data on a current path does without it
	machine *machine
	timer   *time.Timer
	stepped chan struct{} // closed at the machine's next step, if anyone waits

	performing sync.Mutex   // keeps the effects in order
	news       chan reached // for a goroutine that holds none of our callers' locks
}

// Listen opens the port.
func Listen(config Config) (*Socket, error) {
	conn, err := config.Network.Listen(config.Port)
	if err != nil {
		return nil, err
	}
	config.fill()
	var seed [32]byte
	rand.Read(seed[:])
	s := &Socket{
		config:  config,
		began:   time.Now(),
		news:    make(chan reached, 256),
		moved:   make(chan *peer, 256),
		sockets: sockets{main: conn, others: map[socketID]underlay.Conn{}},
		machine: newMachine(self{
			id: config.Key.ID(), session: config.Session, pass: config.Pass,
			noSpray: config.NoSpray, hints: config.Hints, tunneled: config.Tunneled, counters: config.Counters,
		}, seed),
	}
	s.ways.Store(&ways{new(cow.Map[wire.Tag, *way]), new(cow.Map[arrival, *way])})
	s.newcomers.direct = rate.NewLimiter(newcomerRate, newcomerRate)
	s.newcomers.relayed = rate.NewLimiter(newcomerRate, newcomerRate)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.timer = time.NewTimer(never)

	changes := config.Network.Changes(s.ctx)
	s.machine.place.local = s.Private()
	s.tasks.Go(func() { s.receive(mainSocket, conn, fullReadSize) })
	s.tasks.Go(func() { s.run(changes) })
	return s, nil
}

func (c *Config) fill() {
	if c.Hints == nil {
		c.Hints = func(identity.ID) []netip.AddrPort { return nil }
	}
	if c.Tunneled == nil {
		c.Tunneled = func(netip.Addr) bool { return false }
	}
	if c.Counters == nil {
		c.Counters = new(tally.Counters)
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
}

// Close closes every socket, and returns when no callback is running.
func (s *Socket) Close() error {
	s.performing.Lock() // so that no effect starts a task from here on
	closed := s.ctx.Err() != nil
	s.cancel()
	s.performing.Unlock()
	if closed {
		return nil
	}
	err := s.sockets.close()
	s.tasks.Wait()
	return err
}

func (s *Socket) shuns(id identity.ID) bool { return s.config.Shun != nil && s.config.Shun(id) }

// Port returns the UDP port.
func (s *Socket) Port() uint16 { return s.sockets.main.Port() }

// Private returns the port's address on each of the machine's interfaces.
func (s *Socket) Private() (addrs []netip.AddrPort) {
	for _, prefix := range s.config.Network.Addrs() {
		addrs = append(addrs, netip.AddrPortFrom(prefix.Addr(), s.Port()))
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return addrs
}

// SetMapped offers peers an address that the router forwards to the port. The
// zero address withdraws it.
func (s *Socket) SetMapped(addr netip.AddrPort) { s.do(func(m *machine) { m.setMapped(addr) }) }

// SetPass replaces Config.Pass.
func (s *Socket) SetPass(pass []byte) { s.do(func(m *machine) { m.self.pass = pass }) }

// Hold keeps a path to a peer open until release is called.
func (s *Socket) Hold(id identity.ID) (release func()) {
	s.do(func(m *machine) { m.hold(id, +1) })
	s.withPeer(id, func(*machine, *peer) {})
	return sync.OnceFunc(func() { s.do(func(m *machine) { m.hold(id, -1) }) })
}

// Greet looks for a path to a peer for a few seconds, at addrs among others.
func (s *Socket) Greet(id identity.ID, addrs ...netip.AddrPort) {
	s.withPeer(id, func(m *machine, p *peer) { m.greet(p, addrs) })
}

// Forget drops a peer's paths.
func (s *Socket) Forget(id identity.ID) {
	s.do(func(m *machine) {
		if p := m.peers[id]; p != nil {
			m.forget(p)
		}
	})
}

// Path describes the way to a peer, without sending anything.
func (s *Socket) Path(id identity.ID) Path {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.now = s.now()
	return s.machine.report(s.machine.peers[id], s.Port())
}

// Ping waits for a peer to answer on the path that its traffic takes. The RTT is
// that of the one answer. If ctx ends first, the Path says why.
func (s *Socket) Ping(ctx context.Context, id identity.ID) (Path, error) {
	began := s.now()
	s.withPeer(id, func(m *machine, p *peer) {
		m.want(p)
		m.doubt(p, patience)
	})
	var answer Path
	err := s.await(ctx, func(m *machine) bool {
		p := m.peers[id]
		answer = m.report(p, s.Port())
		if p == nil || !p.current.proven() || slices.Max(p.current.replies) < began {
			return false
		}
		answer.RTT = p.current.lastRTT
		return true
	})
	if err != nil && answer.Reason != "" {
		err = errors.Join(errors.New(answer.Reason), err)
	}
	return answer, err
}

// await returns once done holds. It is asked after each step of the machine.
func (s *Socket) await(ctx context.Context, done func(*machine) bool) error {
	for {
		s.mu.Lock()
		if s.stepped == nil {
			s.stepped = make(chan struct{})
		}
		finished, stepped := done(s.machine), s.stepped
		s.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-stepped:
		case <-ctx.Done():
			return ctx.Err()
		case <-s.ctx.Done():
			return net.ErrClosed
		}
	}
}
