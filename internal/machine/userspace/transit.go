package userspace

import (
	"context"
	"net"
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"tunneld/internal/base/datagram"
	"tunneld/internal/base/splice"
)

// Limits on the TCP that a router carries. One source address may have a quarter of each.
const (
	maxRoutedHandshakes = 1024
	maxRouted           = 4096
)

// A transit takes the packets that are for other machines. It is a second gVisor
// stack, which answers for every address: the member's own would then take every
// source for itself.
type transit struct {
	device *device
	stack  *stack.Stack
	link   transitLink

	handshakes, connections, pings shares
	flows                          datagram.Table[netip.Addr]
}

// A transitLink has its own way in, and the device's way out.
type transitLink struct {
	*channel.Endpoint
	out *channel.Endpoint
}

func (l transitLink) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	return l.out.WritePackets(packets)
}

func newTransit(d *device) (*transit, tcpip.Error) {
	t := &transit{
		device: d, stack: newStack(false), link: transitLink{channel.New(0, d.link.MTU(), ""), d.link},
		handshakes: shares{limit: maxRoutedHandshakes}, connections: shares{limit: maxRouted}, pings: shares{limit: maxPings},
	}
	t.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(t.stack, 0, maxRoutedHandshakes, t.acceptTCP).HandlePacket)
	t.stack.SetTransportProtocolHandler(udp.ProtocolNumber, udp.NewForwarder(t.stack, t.acceptUDP).HandlePacket)
	failure := attach(t.stack, t.link, nil)
	if failure == nil {
		failure = t.stack.SetPromiscuousMode(nic, true)
	}
	if failure == nil {
		failure = t.stack.SetSpoofing(nic, true)
	}
	if failure != nil {
		t.stack.Destroy()
		return nil, failure
	}
	return t, nil
}

// take keeps from gVisor whatever it might answer in another machine's name.
func (t *transit) take(p packet) {
	switch {
	case p.protocol == header.TCPProtocolNumber, p.protocol == header.UDPProtocolNumber, p.isICMPError():
		inject(t.link.Endpoint, p.whole)
	case p.isEcho():
		t.ping(p)
	}
}

// acceptTCP answers only once the destination has, so that the peer sees a refusal as one.
func (t *transit) acceptTCP(request *tcp.ForwarderRequest) {
	id := request.ID()
	source, to := addrPort(id.RemoteAddress, id.RemotePort).Addr(), addrPort(id.LocalAddress, id.LocalPort)
	greeted, ok := t.handshakes.take(source)
	if !ok {
		request.Complete(false) // the peer sends its SYN again
		return
	}
	defer greeted()
	release, ok := t.connections.take(source)
	if !ok {
		request.Complete(true)
		return
	}
	defer release()
	way := t.device.routes.find(to.Addr())
	far, err := way.dial(way.ctx, "tcp", to)
	if err != nil {
		request.Complete(!isTimeout(err))
		return
	}
	defer context.AfterFunc(way.ctx, func() { splice.Abort(far, net.ErrClosed) })()
	peer := t.device.answer(way.ctx, request)
	greeted()
	if peer == nil {
		splice.Abort(far, net.ErrClosed)
		return
	}
	defer context.AfterFunc(way.ctx, func() { splice.Abort(peer, net.ErrClosed) })()
	_ = splice.Join(peer, far.(splice.Conn)) // which tells both ends
}

func (t *transit) acceptUDP(request *udp.ForwarderRequest) {
	to := addrPort(request.ID().LocalAddress, request.ID().LocalPort)
	way := t.device.routes.find(to.Addr())
	t.device.relay(way.ctx, &t.flows, request, func(ctx context.Context) (net.Conn, error) { return way.dial(ctx, "udp", to) })
}
