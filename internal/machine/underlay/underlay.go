// Package underlay is the network beneath the tunnel. Every socket that the
// daemon or a server uses is made here, so that all of them carry the mark that
// keeps them out of the tunnel, and so that tests can swap in a simulation.
package underlay

import (
	"context"
	"iter"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// MaxBatch is the most bytes that one Write takes.
	MaxBatch = 65507 - 20
	// ReadSize is that of a buffer which holds whatever one Read returns.
	ReadSize = 1 << 16
	// MaxSegments is the most datagrams that one Write takes.
	MaxSegments = 64

	// TraceTimeout is the longest that Trace waits for silent routers.
	TraceTimeout = 500 * time.Millisecond

	// Alias is the link alias of our own tunnels, by which Addrs and Changes
	// know to leave them out.
	Alias = "tunneld"
)

// A Network makes sockets and describes the machine's place in the world.
type Network interface {
	// Listen opens a UDP socket for IPv4 and IPv6. Port 0 picks a free one.
	Listen(port uint16) (Conn, error)
	// ListenTCP and DialTCP take a host:port.
	ListenTCP(address string) (net.Listener, error)
	DialTCP(ctx context.Context, address string) (net.Conn, error)
	// Resolve looks a host name up. A literal address resolves to itself.
	Resolve(ctx context.Context, host string) ([]netip.Addr, error)
	// Addrs returns the machine's addresses with their prefix lengths, leaving
	// out loopback, link-local ones and those of our own tunnels.
	Addrs() []netip.Prefix
	// Changes signals when links, addresses or routes have changed, or the
	// machine has woken from sleep. Signals are coalesced, and may be spurious.
	// The channel is never closed; the watch ends with ctx.
	Changes(ctx context.Context) <-chan struct{}
	// Trace returns the router at each TTL from 1 on the way to an address, with
	// the zero Addr where none answered. The list ends at the first public
	// router, at hops, or at the last answer to come within [TraceTimeout].
	Trace(ctx context.Context, to netip.AddrPort, hops int) []netip.Addr
}

// A Conn is a UDP socket that moves batches. A batch is datagrams laid end to
// end: each has segment bytes, but for the last, which may be shorter.
// Addresses are never IPv4-mapped. Buffers belong to the caller.
type Conn interface {
	// Read blocks for the next batch. It fails only after Close, with
	// [net.ErrClosed]. One goroutine reads at a time.
	Read(b []byte) (n, segment int, from netip.AddrPort, err error)
	// Write sends a batch with fragmentation forbidden. It does not allocate,
	// and any number of goroutines may call it. An error means that datagrams
	// were lost, never that the socket is broken.
	Write(b []byte, segment int, to netip.AddrPort) error
	// WriteTTL sends one datagram that dies after ttl hops.
	WriteTTL(b []byte, ttl int, to netip.AddrPort) error
	Port() uint16
	Close() error
}

// Datagrams ranges over the datagrams of a batch. None is empty.
func Datagrams(batch []byte, segment int) iter.Seq[[]byte] {
	return slices.Chunk(batch, max(segment, 1))
}

var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// Public reports whether addr can be reached from beyond its own network.
func Public(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !carrierNAT.Contains(addr)
}
