package punch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

const (
	lookupTimeout = 5 * time.Second
	dialTimeout   = 10 * time.Second
)

// ErrNotBound is the Err of a server that answers, but binds no address to this node.
var ErrNotBound = errors.New("it answers, but does not accept this machine: it is overloaded, or was rebuilt with a new key")

// A Server is a rendezvous that the Socket stays bound to and relays through. It
// is also the [net.PacketConn] that carries the rendezvous client's datagrams.
type Server struct {
	inbox
	socket   *Socket
	state    *server
	udp, tcp []string
	mended   task.Signal

	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	binding context.Context // nil while there is none
	unbind  context.CancelFunc
	changed chan struct{} // closed and replaced with binding
	stream  string        // the address of the latest stream
	// Why the latest lookup and the latest dial failed.
	lookupErr, dialErr error
}

// ServerStatus describes our standing with a server.
type ServerStatus struct {
	Address  string
	Bound    bool
	TCP      bool // UDP does not get through
	RTT      time.Duration
	Observed netip.AddrPort // where the server sees the port
	Err      error          // why it is not bound
}

// AddServer starts to use a rendezvous at UDP and TCP addresses, each a host:port.
func (s *Socket) AddServer(id identity.ID, udp, tcp []string) *Server {
	srv := &Server{socket: s, udp: udp, tcp: tcp, mended: task.NewSignal(), changed: make(chan struct{})}
	srv.ctx, srv.cancel = context.WithCancel(s.ctx)
	srv.init()
	srv.state = &server{id: id, conn: srv, hasStream: len(tcp) > 0 && s.config.DialStream != nil}
	if srv.state.key, srv.lookupErr = s.config.Key.Agree(wire.HelloPurpose, id); srv.lookupErr == nil {
		s.do(func(m *machine) { m.servers = append(m.servers, srv.state) })
	}
	return srv
}

// Close stops using the server.
func (srv *Server) Close() error {
	srv.cancel()
	srv.flush()
	srv.socket.do(func(m *machine) { m.removeServer(srv.state) })
	return nil
}

// Await blocks until the server has bound our address. The context that it
// returns ends when the server has forgotten us, but not when we move.
func (srv *Server) Await(ctx context.Context) (context.Context, error) {
	for srv.ctx.Err() == nil {
		srv.mu.Lock()
		binding, changed := srv.binding, srv.changed
		srv.mu.Unlock()
		if binding != nil {
			return binding, nil
		}
		select {
		case <-changed:
		case <-srv.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, net.ErrClosed
}

// Recheck sends a Hello ahead of its time.
func (srv *Server) Recheck() { srv.socket.do(func(*machine) { srv.state.nudge() }) }

// Mended yields when loss has made WriteTo's caller repeat itself, and is over.
func (srv *Server) Mended() <-chan struct{} { return srv.mended }

// Status describes the server, without sending anything.
func (srv *Server) Status() ServerStatus {
	srv.socket.mu.RLock()
	defer srv.socket.mu.RUnlock()
	status := ServerStatus{Address: srv.state.address(), Bound: srv.state.working()}
	if l := srv.state.bound; status.Bound {
		status.TCP, status.RTT, status.Observed = l.stream, l.rtt, l.observed
		return status
	}
	if srv.state.refusing() {
		status.Err = ErrNotBound
		return status
	}
	status.Err = fmt.Errorf("no answer from UDP %s", strings.Join(srv.udp, " or "))
	srv.mu.Lock()
	defer srv.mu.Unlock()
	// A dial repeats a failed lookup, unless it goes by a proxy and so needs none.
	if problem := cmp.Or(srv.dialErr, srv.lookupErr); problem != nil {
		status.Err = fmt.Errorf("%w: %w", status.Err, problem)
	}
	return status
}

func (s *server) address() string {
	srv := s.conn
	switch all := slices.Concat(srv.udp, srv.tcp); {
	case s.byStream():
		srv.mu.Lock()
		defer srv.mu.Unlock()
		return srv.stream
	case s.bound != nil:
		return s.bound.addr.String()
	case len(all) > 0:
		return all[0]
	}
	return ""
}

func (e rebound) perform(s *Socket) {
	srv := e.server.conn
	s.mu.RLock()
	binding := wire.Binding{Number: e.binding, Features: e.server.features}
	s.mu.RUnlock()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.binding != nil {
		srv.unbind()
		srv.binding = nil
	}
	if e.binding != 0 {
		srv.binding, srv.unbind = context.WithCancel(wire.WithBinding(srv.ctx, binding))
		srv.dialErr = nil
	}
	close(srv.changed)
	srv.changed = make(chan struct{})
}

func (e mended) perform(*Socket) { e.server.conn.mended.Notify() }

func (e resolve) perform(s *Socket) {
	srv := e.server.conn
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(srv.ctx, lookupTimeout)
		defer cancel()
		var all []netip.AddrPort
		var problem error
		for _, address := range srv.udp {
			addrs, err := lookUp(ctx, s.config.Network, address)
			all, problem = append(all, addrs...), errors.Join(problem, err)
		}
		srv.mu.Lock()
		srv.lookupErr = problem
		srv.mu.Unlock()
		s.do(func(m *machine) { m.resolved(e.server, all) })
	})
}

func lookUp(ctx context.Context, network underlay.Network, address string) (found []netip.AddrPort, err error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return nil, err
	}
	addrs, err := network.Resolve(ctx, host)
	for _, addr := range addrs {
		found = append(found, netip.AddrPortFrom(addr.Unmap(), uint16(port)))
	}
	return found, err
}

func (e dial) perform(s *Socket) {
	s.tasks.Go(func() {
		conn := e.server.conn.dial()
		if queued, ok := conn.(interface{ CountDrops(*atomic.Uint64) }); ok {
			queued.CountDrops(&s.config.Counters.Drops[tally.StreamFull])
		}
		ok := conn != nil && s.sockets.add(e.socket, conn)
		s.do(func(m *machine) { m.dialed(e.server, e.socket, ok) })
		if ok {
			s.receive(e.socket, conn, underlay.ReadSize)
			s.do(func(m *machine) { m.hungUp(e.server, e.socket) })
		}
	})
}

// dial tries every TCP address at once, and keeps the first stream.
func (srv *Server) dial() (first underlay.Conn) {
	ctx, cancel := context.WithTimeout(srv.ctx, dialTimeout)
	defer cancel()
	var dials sync.WaitGroup
	for _, address := range srv.tcp {
		dials.Go(func() {
			conn, err := srv.socket.config.DialStream(ctx, address)
			srv.mu.Lock()
			won := err == nil && first == nil
			if won {
				first, srv.stream, srv.dialErr = conn, address, nil
				cancel()
			} else if first == nil {
				srv.dialErr = fmt.Errorf("nor from TCP %s: %w", address, err)
			}
			srv.mu.Unlock()
			if err == nil && !won {
				_ = conn.Close()
			}
		})
	}
	dials.Wait()
	return first
}
