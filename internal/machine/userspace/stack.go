// Package userspace stands in for the kernel on a machine where tunneld can have
// no interface. It runs gVisor's TCP/IP stack inside the process, which answers
// pings, makes connections, and passes those of peers to listeners and exposed ports.
// As a router it carries their flows on to other machines.
package userspace

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.zx2c4.com/wireguard/tun"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"tunneld/internal/base/datagram"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
)

// shutdownPoll is needed because gVisor signals no acknowledgement.
const shutdownPoll = 5 * time.Millisecond

// A Stack outlives the devices that it opens. The zero value exposes nothing.
type Stack struct {
	device atomic.Pointer[device]

	mu         sync.Mutex
	exposed    map[uint16]*exposure
	exposedUDP map[uint16]*exposure
	listeners  map[socket]*listener
	inbound    atomic.Int32               // connections to exposed ports
	flows      datagram.Table[netip.Addr] // to exposed UDP ports

	greeting, connected quota.Counts[tcpip.Address] // by source
}

// Open returns a device with these addresses, which [Stack.Dial] uses from now
// on. It starts with nothing exposed. Closing it ends its connections and UDP
// sockets, but no listener.
func (s *Stack) Open(addrs []netip.Prefix, mtu int) (tun.Device, error) {
	d, err := newDevice(addrs, mtu)
	if err != nil {
		return nil, fmt.Errorf("cannot start the userspace network: %s", err)
	}
	s.Expose(nil, nil)
	forwarder := tcp.NewForwarder(d.stack, 0, maxHandshakes, func(r *tcp.ForwarderRequest) { s.accept(d, r) })
	d.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	d.stack.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
		return s.acceptUDP(d, id, packet)
	})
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

	failure = endpoint.Connect(fullAddress(to))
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
	return d.newConn(queue, endpoint, to), nil
}

// Shutdown does what a kernel does for a process that exits: it closes the listeners
// and ends each TCP connection after what was written. It returns when peers have
// acknowledged that, or ctx ends.
func (s *Stack) Shutdown(ctx context.Context) {
	s.mu.Lock()
	listeners := slices.Collect(maps.Values(s.listeners))
	s.mu.Unlock()
	for _, l := range listeners {
		l.Close()
	}
	for d := s.device.Load(); d != nil && d.finishWrites(); {
		if !task.Sleep(ctx, shutdownPoll) {
			return
		}
	}
}

// finishWrites half-closes every connection, and reports whether any has more to deliver.
func (d *device) finishWrites() (pending bool) {
	for _, endpoint := range d.stack.RegisteredEndpoints() {
		if e, ok := endpoint.(*tcp.Endpoint); ok {
			switch e.EndpointState() {
			case tcp.StateEstablished, tcp.StateCloseWait:
				_ = e.Shutdown(tcpip.ShutdownWrite) // fails only if it has just ended
				pending = true
			case tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck:
				pending = true
			}
		}
	}
	return pending
}
