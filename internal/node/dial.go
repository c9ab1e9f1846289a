package node

import (
	"context"
	"net"
	"net/netip"

	"tunneld/internal/feature/forward"
)

// Dialer connects by "tcp" or "udp" through the node's device, and by no other way.
func (n *Node) Dialer(network string) forward.Dialer {
	return func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return n.cfg.DialTunnel(ctx, network, to)
	}
}
