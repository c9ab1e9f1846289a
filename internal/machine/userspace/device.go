package userspace

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/tun"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

const (
	nic tcpip.NICID = 1
	// queueLength is how many packets may wait for Read. Any more are dropped.
	queueLength = 1024
	batchSize   = 16
)

// A device is the wire of one gVisor stack. Unlike wireguard's tun/netstack it
// leaves the stack within reach, which keep-alives, resets and typed errors need.
type device struct {
	addrs  []netip.Prefix
	stack  *stack.Stack
	link   *channel.Endpoint
	events chan tun.Event

	routes  routes
	transit atomic.Pointer[transit] // made with the first route
	opening sync.Mutex              // keeps Close from missing it

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	closed sync.Once
}

func newDevice(addrs []netip.Prefix, mtu int) (*device, tcpip.Error) {
	d := &device{
		stack:  newStack(true),
		addrs:  addrs,
		link:   channel.New(queueLength, uint32(mtu), ""),
		events: make(chan tun.Event),
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if failure := attach(d.stack, d.link, addrs); failure != nil {
		d.Close()
		return nil, failure
	}
	return d, nil
}

func newStack(handleLocal bool) *stack.Stack {
	return stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		HandleLocal:        handleLocal,
	})
}

// attach gives a stack its one link.
func attach(s *stack.Stack, link stack.LinkEndpoint, addrs []netip.Prefix) tcpip.Error {
	if failure := s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))); failure != nil {
		return failure
	}
	if failure := s.CreateNIC(nic, link); failure != nil {
		return failure
	}
	for _, prefix := range addrs {
		addr := tcpip.ProtocolAddress{Protocol: protocolOf(prefix.Addr()), AddressWithPrefix: addressOf(prefix.Addr()).WithPrefix()}
		if failure := s.AddProtocolAddress(nic, addr, stack.AddressProperties{}); failure != nil {
			return failure
		}
	}
	// The tunnel does the routing.
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	return nil
}

func protocolOf(addr netip.Addr) tcpip.NetworkProtocolNumber {
	if addr.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

func addressOf(addr netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(addr.AsSlice()) }

func fullAddress(a netip.AddrPort) tcpip.FullAddress {
	return tcpip.FullAddress{Addr: addressOf(a.Addr()), Port: a.Port()}
}

func addrPort(addr tcpip.Address, port uint16) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(addr.AsSlice())
	return netip.AddrPortFrom(ip, port)
}

// addr returns the device's first address of a family.
func (d *device) addr(family Family) netip.Addr {
	for _, prefix := range d.addrs {
		if FamilyOf(prefix.Addr())&family != 0 {
			return prefix.Addr()
		}
	}
	return netip.Addr{}
}

// Read waits for one packet, and adds those that are ready behind it.
func (d *device) Read(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	packet := d.link.ReadContext(d.ctx)
	if packet == nil {
		return 0, os.ErrClosed
	}
	for ; packet != nil; packet = d.link.Read() {
		sizes[n] = 0
		for _, part := range packet.AsSlices() {
			sizes[n] += copy(bufs[n][offset+sizes[n]:], part)
		}
		packet.DecRef()
		if n++; n == len(bufs) {
			break
		}
	}
	return n, nil
}

func (d *device) Write(bufs [][]byte, offset int) (int, error) {
	t := d.transit.Load()
	for _, buf := range bufs {
		if t != nil {
			if p := readPacket(buf[offset:]); p.to != d.addr(FamilyOf(p.to)) {
				t.take(p)
				continue
			}
		}
		inject(d.link, buf[offset:])
	}
	return len(bufs), nil
}

func inject(link *channel.Endpoint, b []byte) {
	protocol := ipv4.ProtocolNumber
	if header.IPVersion(b) == header.IPv6Version {
		protocol = ipv6.ProtocolNumber
	}
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(b)})
	link.InjectInbound(protocol, packet)
	packet.DecRef()
}

func (d *device) Close() error {
	d.closed.Do(func() {
		d.opening.Lock()
		defer d.opening.Unlock()
		stacks := []*stack.Stack{d.stack}
		if t := d.transit.Load(); t != nil {
			stacks = append(stacks, t.stack)
		}
		for _, s := range stacks {
			s.RemoveNIC(nic) // first, so that no handshake begins too late to be ended
		}
		d.cancel()
		for _, s := range stacks {
			s.Destroy()
		}
		d.link.Close()
		close(d.events)
	})
	return nil
}

func (d *device) MTU() (int, error)        { return int(d.link.MTU()), nil }
func (d *device) Events() <-chan tun.Event { return d.events }
func (*device) Name() (string, error)      { return "userspace", nil }
func (*device) File() *os.File             { return nil }
func (*device) BatchSize() int             { return batchSize }
