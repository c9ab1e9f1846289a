//go:build !linux

package underlay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"tunneld/internal/base/task"
)

func markSocket(string, string, syscall.RawConn) error { return nil }

func newResolver() *net.Resolver { return net.DefaultResolver }

// Addrs has no alias to go by, and takes point-to-point links for tunnels.
func (s *system) Addrs() (prefixes []netip.Prefix) {
	links, _ := net.Interfaces()
	for _, link := range links {
		if link.Flags&(net.FlagRunning|net.FlagPointToPoint) != net.FlagRunning {
			continue
		}
		addrs, _ := link.Addrs()
		for _, addr := range addrs {
			if network, ok := addr.(*net.IPNet); ok {
				if prefix, ok := prefixOf(network); ok {
					prefixes = append(prefixes, prefix)
				}
			}
		}
	}
	return prefixes
}

func (s *system) Changes(ctx context.Context) <-chan struct{} {
	changes := task.NewSignal()
	go s.pollChanges(ctx, s.Addrs(), changes)
	return changes
}

// Trace hears no router: only Linux shows ICMP errors to a plain socket.
func (s *system) Trace(context.Context, netip.AddrPort, int) []netip.Addr { return nil }

// A plainConn has no offloads, and leaves fragmentation and the choice of a
// source address to the system.
type plainConn struct {
	*net.UDPConn
	ttl sync.RWMutex // held for writing while the socket's TTL is lowered
}

func (s *system) Listen(port uint16) (Conn, error) {
	udp, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return nil, listenError("UDP", port, err)
	}
	_ = udp.SetReadBuffer(socketBuffer)
	_ = udp.SetWriteBuffer(socketBuffer)
	return &plainConn{UDPConn: udp}, nil
}

func (c *plainConn) Port() uint16 { return c.LocalAddr().(*net.UDPAddr).AddrPort().Port() }

func (c *plainConn) Read(b []byte) (n, segment int, from netip.AddrPort, err error) {
	for {
		n, from, err = c.ReadFromUDPAddrPort(b)
		if err == nil || errors.Is(err, net.ErrClosed) {
			return n, n, netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), err
		}
		time.Sleep(readRetry)
	}
}

func (c *plainConn) Write(b []byte, segment int, to netip.AddrPort) (err error) {
	c.ttl.RLock()
	defer c.ttl.RUnlock()
	for datagram := range Datagrams(b, segment) {
		if _, failed := c.WriteToUDPAddrPort(datagram, to); failed != nil {
			err = failed
		}
	}
	return err
}

func (c *plainConn) WriteTTL(b []byte, ttl int, to netip.AddrPort) error {
	c.ttl.Lock()
	defer c.ttl.Unlock()
	v4, v6 := ipv4.NewPacketConn(c.UDPConn), ipv6.NewPacketConn(c.UDPConn)
	get, set := v4.TTL, v4.SetTTL
	if _, err := get(); err != nil || to.Addr().Is6() {
		get, set = v6.HopLimit, v6.SetHopLimit // on the BSDs, it governs both families
	}
	usual, err := get()
	if err != nil {
		return err
	}
	if err := set(ttl); err != nil {
		return err
	}
	_, err = c.WriteToUDPAddrPort(b, to)
	return errors.Join(err, set(usual))
}
