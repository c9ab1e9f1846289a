// Package forward makes connections for apps that do not use the interface: in
// a stream to a member, or through the tunnel on behalf of a proxy.
package forward

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/datagram"
	"tunneld/internal/base/splice"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/session/ledger"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
	"tunneld/policy"
)

const localDialTimeout = 10 * time.Second

var forwardHeader = mux.Header{Kind: mux.Duplex, Method: "forward", Version: 1}

// A Dialer makes a connection. One for TCP must have CloseWrite.
type Dialer func(context.Context, netip.AddrPort) (net.Conn, error)

// Listeners returns the way into the listener at an address, or nil if there is none.
type Listeners func(at netip.AddrPort) (deliver func(net.Conn) error)

// Config is what a Service needs.
type Config struct {
	*stream.Streams
	Guard access.Admitter
	// DialLocal reaches the node's own virtual address. Userspace says that this
	// leads only to exposed ports.
	DialLocal Dialer
	Userspace bool
	// Listener, which may be nil, finds a listener inside this process.
	Listener Listeners

	// These are for Reach alone.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Route   func(netip.Addr) (identity.ID, bool)
	Rules   func() *policy.Rules
	Ping    func(ctx context.Context, peer string) (api.Pong, error)
}

// A Service is a node's end of forwards.
type Service struct {
	Config
	udp datagram.Table[int] // by local user
}

// Start serves peers' forwards.
func Start(cfg Config) *Service {
	f := &Service{Config: cfg}
	f.Mux.Handle(forwardHeader, f.serveForward)
	return f
}

// Dial connects to a TCP port at the virtual address of a member, given by name,
// address or ID. The context bounds only the connecting.
func (f *Service) Dial(ctx context.Context, peer string, port uint16) (*stream.Conn, error) {
	m, err := status.FindPeer(f.Roster, peer)
	if err != nil {
		return nil, err
	}
	s, err := f.OpenFor(ctx, m, forwardHeader, policy.TCP(port))
	if err != nil {
		return nil, f.Explain(m.Name, err)
	}
	if err = stream.SendGreeting(s, &pb.StreamRequest{Port: uint32(port)}); err == nil {
		err = stream.ReadGreeting(ctx, s, new(pb.StreamGrant))
	}
	if err != nil {
		s.Close()
		return nil, f.Explain(m.Name, err)
	}
	return f.Conn(s, s, port), nil
}

func (f *Service) serveForward(s *mux.Stream) {
	var req pb.StreamRequest
	if stream.ReadGreeting(f.Tasks.Context(), s, &req) != nil || req.GetPort() == 0 || req.GetPort() > math.MaxUint16 {
		s.Abort(mux.CodeProtocol, "")
		return
	}
	port := uint16(req.GetPort())
	if !f.Guard.Admit(s, policy.TCP(port)) {
		return
	}
	peer := f.Conn(s, s, 0)
	addr := netip.AddrPortFrom(ledger.Me(f.Roster).IPv4, port)
	if deliver := f.listener(addr); deliver != nil {
		f.handOver(s, addr, deliver)
		return
	}
	local, err := f.dialLocal(s.Context(), addr)
	if err != nil {
		advice := fmt.Sprintf("a service must listen on %s or on all addresses, not on loopback alone", addr)
		if f.Userspace {
			advice = fmt.Sprintf("it is in userspace mode, where a service must listen on localhost and be opened with `tunneld expose %d`, "+
				"or it is a program that does not listen on that port", port)
		}
		s.Abort(stream.CodeRefused, fmt.Sprintf("refused by the peer: %v; %s", err, advice))
		return
	}
	// Join may be waiting for a service that does not read.
	defer context.AfterFunc(f.Tasks.Context(), func() { splice.Abort(local, net.ErrClosed) })()
	defer context.AfterFunc(s.Context(), func() {
		cause := context.Cause(s.Context())
		if e, ok := errors.AsType[*mux.Error](cause); !ok || e.Code != mux.CodeClosed {
			splice.Abort(local, cause)
		}
	})()
	_ = stream.SendGreeting(s, new(pb.StreamGrant)) // Join meets the same failure
	_ = splice.Join(local, peer)                    // which tells both ends
}

func (f *Service) dialLocal(ctx context.Context, addr netip.AddrPort) (splice.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, localDialTimeout)
	defer cancel()
	conn, err := f.DialLocal(ctx, addr)
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return nil, e.Err
	} else if err != nil {
		return nil, err
	}
	if conn, ok := conn.(splice.Conn); ok {
		return conn, nil
	}
	conn.Close()
	return nil, errors.New("the connection cannot be half closed")
}

// DialKernel is the DialLocal of a node with an interface. It asks for the very
// address, so a service that listens only on loopback stays private.
func DialKernel(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
}
