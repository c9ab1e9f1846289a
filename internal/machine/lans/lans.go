// Package lans watches over a session's relations with the machine's own
// networks: it keeps members' addresses in the tunnel where a network overlaps
// the session's ranges, and tells whether a router still has its subnets.
package lans

import (
	"iter"
	"net/netip"
)

// A Claim is the addresses that belong to a session.
type Claim struct {
	Ranges []netip.Prefix
	Self   []netip.Addr
	Others iter.Seq[netip.Addr]
}

// An Overlap is how a Claim stands with the machine's networks.
type Overlap struct {
	// Within are the networks that are part or all of a range. Members win in them.
	Within []netip.Prefix
	// Around are those that contain a range, which hides that part of them.
	Around []netip.Prefix
	// Lost are members' addresses that could not be kept for the tunnel.
	Lost map[netip.Addr]Rival
}

// A Rival is what has a member's address, as it reads after "is".
type Rival string

// The rivals.
const (
	Gateway    Rival = "this machine's gateway"
	OwnAddress Rival = "this machine's address on another interface"
	OtherRoute Rival = "taken by another program's route"
)

// A Reach is how well a router gets to a subnet.
type Reach int

// The reaches.
const (
	Attached  Reach = iota // by a route for it, on a link that works
	ByDefault              // by the default route, which may or may not lead there
	Detached
)
