package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"tunneld/internal/pb"
	"tunneld/internal/splice"
	"tunneld/mux"
	"tunneld/policy"
)

const localDialTimeout = 10 * time.Second

var forwardHeader = mux.Header{Kind: mux.Duplex, Method: "forward", Version: 1}

// Dial connects to a TCP port at the virtual address of a member, given by name,
// address or ID. The context bounds only the connecting.
func (n *Node) Dial(ctx context.Context, peer string, port uint16) (*PeerConn, error) {
	m, err := n.findPeer(peer)
	if err != nil {
		return nil, err
	}
	s, err := n.openStream(ctx, m.ID, forwardHeader)
	if err != nil {
		return nil, streamError(m.Name, err)
	}
	if err = sendGreeting(s, &pb.StreamRequest{Port: uint32(port)}); err == nil {
		err = readGreeting(ctx, s, new(pb.StreamGrant))
	}
	if err != nil {
		s.Close()
		return nil, streamError(m.Name, err)
	}
	c := n.peerConn(s, s)
	c.remote = netip.AddrPortFrom(m.IPv4, port)
	return c, nil
}

func (c *core) peerConn(in, out *mux.Stream) *PeerConn {
	r := c.ledger.current()
	self, _ := r.Member(c.self)
	peer, _ := r.Member(in.Peer())
	return &PeerConn{in, out, peer.Name, netip.AddrPortFrom(self.IPv4, 0), netip.AddrPortFrom(peer.IPv4, 0)}
}

func (n *Node) serveForward(s *mux.Stream) {
	var req pb.StreamRequest
	if readGreeting(n.tasks.ctx, s, &req) != nil || req.GetPort() == 0 || req.GetPort() > math.MaxUint16 {
		s.Abort(mux.CodeProtocol, "")
		return
	}
	port := uint16(req.GetPort())
	if !n.guard.admit(s, policy.TCP(port)) {
		return
	}
	peer := n.peerConn(s, s)
	addr := netip.AddrPortFrom(peer.local.Addr(), port)
	local, err := n.dialLocal(s.Context(), addr)
	if err != nil {
		advice := fmt.Sprintf("a service must listen on %s or on all addresses, not on loopback alone", addr)
		if n.DialLocal != nil {
			advice = fmt.Sprintf("it is in userspace mode, where a service must listen on localhost and be opened with `tunneld expose %d`", port)
		}
		s.Abort(codeRefused, fmt.Sprintf("refused by the peer: %v; %s", err, advice))
		return
	}
	// Join may be waiting for a service that does not read.
	defer context.AfterFunc(n.tasks.ctx, func() { splice.Abort(local, net.ErrClosed) })()
	defer context.AfterFunc(s.Context(), func() {
		cause := context.Cause(s.Context())
		if e, ok := errors.AsType[*mux.Error](cause); !ok || e.Code != mux.CodeClosed {
			splice.Abort(local, cause)
		}
	})()
	_ = sendGreeting(s, new(pb.StreamGrant)) // Join meets the same failure
	_ = splice.Join(local, peer)             // which tells both ends
}

func (c *core) dialLocal(ctx context.Context, addr netip.AddrPort) (splice.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, localDialTimeout)
	defer cancel()
	dial := c.DialLocal
	if dial == nil {
		dial = dialKernel
	}
	conn, err := dial(ctx, addr)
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

func dialKernel(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
}
