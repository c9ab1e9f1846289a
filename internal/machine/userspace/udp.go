package userspace

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"tunneld/internal/base/datagram"
)

// A packetConn is a UDP socket inside the tunnel. It ends with its device.
type packetConn struct {
	*gonet.UDPConn
	ends
	family   Family
	queue    *waiter.Queue
	endpoint tcpip.Endpoint
}

// ListenUDP opens a UDP socket on a port, or on a free one for 0.
func (s *Stack) ListenUDP(family Family, port uint16) (net.PacketConn, error) {
	return s.openUDP(family, netip.AddrPort{}, func(e tcpip.Endpoint) tcpip.Error { return e.Bind(tcpip.FullAddress{Port: port}) })
}

// DialUDP opens a UDP socket that talks to one address.
func (s *Stack) DialUDP(to netip.AddrPort) (net.Conn, error) {
	return s.openUDP(FamilyOf(to.Addr()), to, func(e tcpip.Endpoint) tcpip.Error { return e.Connect(fullAddress(to)) })
}

type udpConn interface {
	net.Conn
	net.PacketConn
}

func (s *Stack) openUDP(family Family, to netip.AddrPort, place func(tcpip.Endpoint) tcpip.Error) (udpConn, error) {
	d := s.device.Load()
	if d == nil || d.ctx.Err() != nil {
		return nil, syscall.ENETUNREACH
	}
	protocol := protocolOf(d.addr(IPv6))
	if family == IPv4 {
		protocol = protocolOf(d.addr(IPv4))
	}
	queue := new(waiter.Queue)
	endpoint, failure := d.stack.NewEndpoint(udp.ProtocolNumber, protocol, queue)
	if failure != nil {
		return nil, translate(failure)
	}
	endpoint.SocketOptions().SetV6Only(family == IPv6)
	if failure := place(endpoint); failure != nil {
		endpoint.Close()
		return nil, translate(failure)
	}
	return d.newPacketConn(queue, endpoint, family, to), nil
}

// A udpSocket is one of the machine's own.
type udpSocket struct{ *net.UDPConn }

// relay carries a flow that a peer has begun on to a socket, in the background.
func (d *device) relay(ctx context.Context, flows *datagram.Table[netip.Addr], request *udp.ForwarderRequest, dial func(context.Context) (net.Conn, error)) {
	from, queue := addrPort(request.ID().RemoteAddress, request.ID().RemotePort), new(waiter.Queue)
	endpoint, failure := request.CreateEndpoint(queue)
	if failure != nil {
		return
	}
	peer := d.newPacketConn(queue, endpoint, FamilyOf(from.Addr()), from)
	far := func(ctx context.Context) (datagram.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		return udpSocket{conn.(*net.UDPConn)}, nil
	}
	go func() { _ = flows.Relay(ctx, from.Addr(), peer, far) }() // there is nobody to tell
}

func (d *device) newPacketConn(queue *waiter.Queue, endpoint tcpip.Endpoint, family Family, to netip.AddrPort) *packetConn {
	bound, _ := endpoint.GetLocalAddress() // which cannot fail for UDP
	// gonet's reader waits for data alone, and would sleep through a refusal.
	refusals := waiter.NewFunctionEntry(waiter.EventErr, func(waiter.EventMask) { go queue.Notify(waiter.ReadableEvents) })
	queue.EventRegister(&refusals)
	c := &packetConn{UDPConn: gonet.NewUDPConn(queue, endpoint), family: family, queue: queue, endpoint: endpoint}
	c.device, c.local = d, net.UDPAddrFromAddrPort(netip.AddrPortFrom(d.addr(family), bound.Port))
	if to.IsValid() {
		c.remote = net.UDPAddrFromAddrPort(to)
	}
	return c
}

// Wait makes c a [datagram.Waiter].
func (c *packetConn) Wait() error {
	const events = waiter.ReadableEvents | waiter.EventErr
	entry, woken := waiter.NewChannelEntry(events)
	c.queue.EventRegister(&entry)
	defer c.queue.EventUnregister(&entry)
	if c.endpoint.Readiness(events) == 0 {
		<-woken
	}
	return nil
}

func (c *packetConn) Read(b []byte) (int, error) {
	n, _, err := c.ReadFrom(b)
	return n, err
}

func (c *packetConn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := c.UDPConn.ReadFrom(b)
	if errors.Is(err, io.EOF) { // the socket was closed under the reader
		c.closed.Store(true)
	}
	return n, from, c.explain("read", err)
}

func (c *packetConn) Write(b []byte) (int, error) {
	n, err := c.UDPConn.Write(b)
	return n, c.explain("write", err)
}

func (c *packetConn) WriteTo(b []byte, addr net.Addr) (int, error) {
	to, _ := addr.(*net.UDPAddr)
	if !to.AddrPort().IsValid() {
		return 0, &net.OpError{Op: "write", Net: "udp", Source: c.local, Addr: addr, Err: syscall.EINVAL}
	}
	if FamilyOf(to.AddrPort().Addr().Unmap())&c.family == 0 { // gVisor would report it sent
		return 0, &net.OpError{Op: "write", Net: "udp", Source: c.local, Addr: addr, Err: syscall.EAFNOSUPPORT}
	}
	n, err := c.UDPConn.WriteTo(b, to)
	return n, c.explain("write", err)
}

func (c *packetConn) Close() error {
	c.closed.Store(true)
	return c.UDPConn.Close()
}

func (c *packetConn) LocalAddr() net.Addr  { return c.local }
func (c *packetConn) RemoteAddr() net.Addr { return c.remote }
