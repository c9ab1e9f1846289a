// Package userspace stands in for the kernel on a machine where tunneld can have
// no interface. It runs gVisor's TCP/IP stack inside the daemon, which answers
// pings, makes connections, and passes those of peers to the exposed ports.
package userspace

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.zx2c4.com/wireguard/tun"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"tunneld/internal/quota"
)

// A Stack outlives the devices that it opens. The zero value exposes nothing.
type Stack struct {
	device atomic.Pointer[device]

	mu      sync.Mutex
	exposed map[uint16]*exposure
	inbound atomic.Int32 // connections to exposed ports

	greeting, connected quota.Counts[tcpip.Address] // by source
}

// Open returns a device with these addresses, which [Stack.Dial] uses from now
// on. It starts with nothing exposed. Closing it ends its connections.
func (s *Stack) Open(addrs []netip.Prefix, mtu int) (tun.Device, error) {
	d, err := newDevice(addrs, mtu)
	if err != nil {
		return nil, fmt.Errorf("cannot start the userspace network: %s", err)
	}
	s.Expose(nil)
	forwarder := tcp.NewForwarder(d.stack, 0, maxHandshakes, func(r *tcp.ForwarderRequest) { s.accept(d.ctx, r) })
	d.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	s.device.Store(d)
	return d, nil
}

// Dial makes a TCP connection through the tunnel. Its errors match those of the
// syscall package. The connection has CloseWrite and SetLinger.
func (s *Stack) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	d := s.device.Load()
	if d == nil || d.ctx.Err() != nil {
		return nil, syscall.ENETUNREACH
	}
	queue := new(waiter.Queue)
	endpoint, failure := d.stack.NewEndpoint(tcp.ProtocolNumber, protocolOf(to.Addr()), queue)
	if failure != nil {
		return nil, translate(failure)
	}
	entry, settled := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)

	failure = endpoint.Connect(tcpip.FullAddress{Addr: addressOf(to.Addr()), Port: to.Port()})
	if _, started := failure.(*tcpip.ErrConnectStarted); started {
		select {
		case <-settled:
			failure = endpoint.LastError()
		case <-ctx.Done():
			endpoint.Close()
			return nil, ctx.Err()
		}
	}
	if failure != nil {
		endpoint.Close()
		return nil, translate(failure)
	}
	return newConn(queue, endpoint), nil
}

func translate(failure tcpip.Error) error {
	switch failure.(type) {
	case *tcpip.ErrConnectionRefused:
		return syscall.ECONNREFUSED
	case *tcpip.ErrNetworkUnreachable:
		return syscall.ENETUNREACH
	case *tcpip.ErrHostUnreachable, *tcpip.ErrHostDown:
		return syscall.EHOSTUNREACH
	default:
		return fmt.Errorf("%s", failure)
	}
}
