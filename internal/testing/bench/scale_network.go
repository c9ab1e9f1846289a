//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync/atomic"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/testing/lab"
	"tunneld/internal/wire"
)

// A hostNetwork is the network of a member that runs inside this program: one IPv4
// address of a lab's host. Every socket is that host's.
type hostNetwork struct {
	host *lab.Host
	addr netip.Addr
	*traffic
	port *sharedPort // for its first socket, or nil
}

// traffic counts what passes between a member and its server. Of a TCP connection
// it sees only the dial.
type traffic struct {
	messages   atomic.Int64 // datagrams received, other than answers to heartbeats
	notes      atomic.Int64 // sent
	bindings   atomic.Int64 // new ones, each of which costs the server a key agreement at most
	handshakes atomic.Int64 // QUIC handshakes begun, refused ones included
	streams    atomic.Int64 // TCP connections dialled
}

func (f hostNetwork) Listen(port uint16) (underlay.Conn, error) {
	conn := &countedConn{traffic: f.traffic}
	if f.port != nil && !f.port.has(f.addr) {
		conn.datagramConn = f.port.at(f.addr)
		return conn, nil
	}
	return conn, f.host.Do(func() (err error) {
		conn.datagramConn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(f.addr, port)))
		return err
	})
}

// dialling bounds the dials under way, each of which holds a thread.
var dialling = make(chan struct{}, 64)

func (f hostNetwork) DialTCP(ctx context.Context, address string) (conn net.Conn, err error) {
	f.streams.Add(1)
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	select {
	case dialling <- struct{}{}:
		defer func() { <-dialling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	err = f.host.Do(func() (err error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: f.addr.AsSlice()}}
		conn, err = dialer.DialContext(ctx, "tcp4", to.String())
		return err
	})
	return conn, err
}

func (hostNetwork) Resolve(_ context.Context, host string) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(host)
	return []netip.Addr{addr}, err
}

func (f hostNetwork) Addrs() []netip.Prefix                                 { return []netip.Prefix{netip.PrefixFrom(f.addr, 32)} }
func (hostNetwork) ListenTCP(string) (net.Listener, error)                  { return nil, net.ErrClosed }
func (hostNetwork) Changes(context.Context) <-chan struct{}                 { return nil }
func (hostNetwork) Trace(context.Context, netip.AddrPort, int) []netip.Addr { return nil }

// A countedConn is a plain socket, which moves one datagram a call.
type countedConn struct {
	datagramConn
	*traffic
	binding   uint64        // the latest
	handshake atomic.Uint32 // the connection id of the last one begun
}

func (c *countedConn) Read(b []byte) (n, segment int, from netip.AddrPort, err error) {
	n, from, err = c.ReadFromUDPAddrPort(b)
	if back, ok := wire.ParseHelloBack(b[:n]); !ok && n > 0 {
		c.messages.Add(1)
	} else if back.Binding != 0 && back.Binding != c.binding {
		c.binding = back.Binding
		c.bindings.Add(1)
	}
	return n, n, from, err
}

func (c *countedConn) Write(b []byte, segment int, to netip.AddrPort) error {
	if id, ok := initialSource(b); ok && c.handshake.Swap(id) != id {
		c.handshakes.Add(1)
	}
	if wire.Type(b[0]) == wire.TypeNote {
		c.notes.Add(1)
	}
	for datagram := range underlay.Datagrams(b, segment) {
		if _, err := c.WriteToUDPAddrPort(datagram, to); err != nil {
			return err
		}
	}
	return nil
}

// WriteTTL drops the datagram: there is no NAT on the way for it to open.
func (*countedConn) WriteTTL([]byte, int, netip.AddrPort) error { return nil }

func (c *countedConn) Port() uint16 { return c.LocalAddr().(*net.UDPAddr).AddrPort().Port() }

// initialSource returns the sender's connection id, of quic-go's four bytes, if
// b is a QUIC Initial packet. Those are padded to 1,200 bytes.
func initialSource(b []byte) (id uint32, ok bool) {
	const initial, destinationLength = 0xc0, 5
	if len(b) < 1200 || b[0]&0xf0 != initial {
		return 0, false
	}
	return binary.BigEndian.Uint32(b[destinationLength+int(b[destinationLength])+2:]), true
}
