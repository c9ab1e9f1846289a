package userspace

import (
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
	endpoint tcpip.Endpoint
}

func newConn(queue *waiter.Queue, endpoint tcpip.Endpoint) conn {
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAliveIdle))) // TCP refuses neither
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIntervalOption(keepAliveInterval)))
	return conn{gonet.NewTCPConn(queue, endpoint), endpoint}
}

// SetLinger is that of [net.TCPConn]: with 0, Close resets the connection.
func (c conn) SetLinger(seconds int) error {
	c.endpoint.SocketOptions().SetLinger(tcpip.LingerOption{Enabled: seconds >= 0, Timeout: time.Duration(seconds) * time.Second})
	return nil
}
