// Package firewall keeps a node's own nftables table, and the sysctls that go
// with it: forwarding, NAT and MSS clamping for a router, and the marks that
// keep connections from outside the tunnel on the main routing table.
//
// The table also records what each sysctl was. The record so lasts exactly as
// long as the change, and any later process can undo both.
package firewall

import "net/netip"

// Config is what a node needs of the firewall. The zero value is nothing.
type Config struct {
	// Ranges are the session's.
	Ranges []netip.Prefix
	// Steer is set while the node has routes in its own routing tables.
	Steer bool
	// Exit is set, with Steer, while an exit node is chosen.
	Exit bool
	// Port is the daemon's own for UDP, while it has one and Exit is set.
	Port uint16
	// Forward4 and Forward6 pass members' packets on to other networks.
	Forward4, Forward6 bool
	// Subnets are the LANs that it routes, by their real addresses. Unless one has NoNAT, none need be listed.
	Subnets []Subnet
	// Mapped are the LANs that members know by other addresses.
	Mapped []Mapping
}

// A Subnet is a LAN that this machine routes.
type Subnet struct {
	Prefix netip.Prefix
	// NoNAT keeps the source of what goes to it, and lets it open connections into the tunnel.
	NoNAT bool
}

// A Mapping has members reach each address of Real at the same place in Shown, which has the same length.
type Mapping struct{ Shown, Real netip.Prefix }

func (c Config) forwards() bool { return c.Forward4 || c.Forward6 }
func (c Config) empty() bool    { return !c.Steer && !c.forwards() }

// A Caveat is something that tunneld cannot mend on this machine.
type Caveat struct {
	Text, Fix string // a sentence each
}

// A Conflict is someone else's firewall rule that drops members' packets, or the daemon's.
type Conflict struct {
	Cause string // a clause, such as "Docker drops what this machine forwards"
	Fix   string // a shell command

	IPv4, IPv6 bool // which packets it drops
	Forwarded  bool // those passing through, rather than those for this machine
	FromSite   bool // of those, only the ones that a subnet without NAT opens
	Port       Port // the daemon's own that it closes; zero if it drops members' packets
}
