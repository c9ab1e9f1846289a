package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"

	"tunneld/internal/api"
	"tunneld/internal/base/datagram"
	"tunneld/internal/base/splice"
	"tunneld/internal/feature/forward/proxy"
	"tunneld/internal/feature/status"
	"tunneld/policy"
)

// DialUDP is Dial for a UDP port, on behalf of a local user. Its stream is [datagram.Framed].
func (f *Service) DialUDP(ctx context.Context, dial Dialer, user int, peer string, port uint16) (splice.Conn, error) {
	m, err := status.FindPeer(f.Roster, peer)
	if err != nil {
		return nil, err
	}
	socket, err := f.ReachUDP(ctx, dial, m.IPv4.String(), port)
	if errors.Is(err, proxy.ErrDenied) {
		return nil, api.Errorf(api.CodePolicy, "%s: %v", m.Name, err)
	} else if err != nil {
		return nil, err
	}
	outer, inner := net.Pipe()
	go func() { // the caller sees the stream end
		_ = f.udp.Relay(f.Tasks.Context(), user, datagram.Framed{Conn: inner}, func(context.Context) (datagram.Conn, error) { return socket, nil })
	}()
	return flowStream{outer}, nil
}

// A flowStream has no half-close, since a flow of datagrams has none.
type flowStream struct{ net.Conn }

func (s flowStream) CloseWrite() error { return s.Close() }

func (s flowStream) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if err != nil { // whichever side has closed
		err = io.EOF
	}
	return n, err
}

// ReachUDP is Reach for UDP, whose datagrams travel as packets. Of a name's addresses
// it takes the first that the tunnel leads to.
func (f *Service) ReachUDP(ctx context.Context, dial Dialer, host string, port uint16) (net.Conn, error) {
	addrs, err := f.Resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	var first error
	for _, addr := range addrs {
		addr = addr.Unmap().WithZone("")
		if _, err := f.Via(addr, policy.UDP(port)); err == nil {
			return dial(ctx, netip.AddrPortFrom(addr, port))
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}
