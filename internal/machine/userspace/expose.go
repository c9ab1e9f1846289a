package userspace

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"tunneld/internal/base/splice"
)

// Limits on what peers can make this machine hold.
const (
	maxHandshakes = 256
	maxInbound    = 1024
	localTimeout  = 5 * time.Second

	// One source address may have a quarter of each.
	maxSourceHandshakes, maxSourceInbound = maxHandshakes / 4, maxInbound / 4
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

var errBusy = errors.New("too many connections to exposed ports")

// An exposure leads from a port of the virtual addresses to one on loopback.
type exposure struct {
	local    uint16
	ctx      context.Context // ends when the port is withdrawn
	withdraw context.CancelFunc
}

// Expose replaces the tables from exposed ports to local ones. The flows of an entry
// that goes or changes are ended.
func (s *Stack) Expose(tcp, udp map[uint16]uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exposed, s.exposedUDP = reexpose(s.exposed, tcp), reexpose(s.exposedUDP, udp)
}

func reexpose(before map[uint16]*exposure, ports map[uint16]uint16) map[uint16]*exposure {
	now := map[uint16]*exposure{}
	for port, e := range before {
		if ports[port] == e.local {
			now[port] = e
		} else {
			e.withdraw()
		}
	}
	for port, local := range ports {
		if now[port] == nil {
			ctx, withdraw := context.WithCancel(context.Background())
			now[port] = &exposure{local, ctx, withdraw}
		}
	}
	return now
}

// acceptUDP takes a datagram that no socket has, if its port is exposed. gVisor refuses any other.
func (s *Stack) acceptUDP(d *device, id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	s.mu.Lock()
	e := s.exposedUDP[id.LocalPort]
	s.mu.Unlock()
	return e != nil && udp.NewForwarder(d.stack, func(request *udp.ForwarderRequest) {
		d.relay(e.ctx, &s.flows, request, func(context.Context) (net.Conn, error) {
			return net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, e.local)))
		})
	}).HandlePacket(id, packet)
}

// DialExposed connects to the local service behind an exposed port. Any other
// port refuses, just as one that has no service.
func (s *Stack) DialExposed(ctx context.Context, port uint16) (net.Conn, error) {
	s.mu.Lock()
	e := s.exposed[port]
	s.mu.Unlock()
	if e == nil {
		return nil, syscall.ECONNREFUSED
	}
	release := sync.OnceFunc(func() { s.inbound.Add(-1) })
	if s.inbound.Add(1) > maxInbound {
		release()
		return nil, errBusy
	}
	local, err := dialLoopback(ctx, e.local)
	if err != nil {
		release()
		return nil, err
	}
	return localConn{local, release, context.AfterFunc(e.ctx, func() { splice.Abort(local, net.ErrClosed) })}, nil
}

// dialLoopback tries both addresses, since a service on "localhost" may have either.
func dialLoopback(ctx context.Context, port uint16) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: localTimeout}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(loopback, port))
	if err != nil {
		if conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(netip.IPv6Loopback(), port)); err == nil {
			return conn, nil
		}
	}
	return conn, err
}

// A localConn counts against maxInbound until it is closed.
type localConn struct {
	*net.TCPConn
	release func()
	unwatch func() bool
}

func (c localConn) Close() error {
	c.release()
	c.unwatch()
	return c.TCPConn.Close()
}
