package underlay

import (
	"context"
	"net"
	"net/netip"
	"syscall"
)

// DialInterface leaves by one interface, even where a route of the machine's is better.
func DialInterface(ctx context.Context, name, network string, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error { return bindToDevice(socket, name) }}
	return dialer.DialContext(ctx, network, to.String())
}

// ListenInterface takes only the TCP connections that arrive by one interface, or that this
// machine makes. Linux would otherwise accept those for its address from any link.
func ListenInterface(name string, at netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error { return bindToDevice(socket, name) }}
	return config.Listen(context.Background(), "tcp", at.String())
}
