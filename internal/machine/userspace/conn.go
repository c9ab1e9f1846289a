package userspace

import (
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Keep-alives free the connections of a peer that has vanished.
const (
	keepAliveIdle     = 2 * time.Minute
	keepAliveInterval = 15 * time.Second
)

// A conn is a TCP connection inside the tunnel.
type conn struct {
	*gonet.TCPConn
	ends
	endpoint tcpip.Endpoint
}

func (d *device) newConn(queue *waiter.Queue, endpoint tcpip.Endpoint, remote netip.AddrPort) *conn {
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAliveIdle))) // TCP refuses neither
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIntervalOption(keepAliveInterval)))
	local, _ := endpoint.GetLocalAddress() // which cannot fail for TCP
	c := &conn{TCPConn: gonet.NewTCPConn(queue, endpoint), endpoint: endpoint}
	c.device, c.local, c.remote = d, net.TCPAddrFromAddrPort(addrPort(local.Addr, local.Port)), net.TCPAddrFromAddrPort(remote)
	return c
}

func (c *conn) Read(b []byte) (int, error) {
	if len(b) == 0 { // gVisor would call that a bad buffer
		return 0, nil
	}
	n, err := c.TCPConn.Read(b)
	return n, c.explain("read", err)
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.TCPConn.Write(b)
	return n, c.explain("write", err)
}

func (c *conn) Close() error {
	c.closed.Store(true)
	return c.TCPConn.Close()
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

// SetLinger is that of [net.TCPConn]: with 0, Close resets the connection.
func (c *conn) SetLinger(seconds int) error {
	c.endpoint.SocketOptions().SetLinger(tcpip.LingerOption{Enabled: seconds >= 0, Timeout: time.Duration(seconds) * time.Second})
	return nil
}
