package tun

import "net/netip"

// Routes say what enters the tunnel besides the session's own ranges. All but
// Chosen lose to every network of the main table, and packets with the daemon's
// mark skip them. The zero value routes nothing.
type Routes struct {
	Subnets []netip.Prefix
	// Default sends everything else into the tunnel.
	Default bool
	// Block makes whatever would take the machine's default route unreachable,
	// unless Default takes it first. It outlives the interface and the process.
	Block bool
	// Chosen win over the main table, but for its gateways and the machine's own addresses.
	Chosen []netip.Prefix
}
