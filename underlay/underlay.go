// Package underlay is the network beneath the tunnel, from which punch and
// rendezvous take their sockets. Use [System], or implement [Network].
package underlay

import "tunneld/internal/machine/underlay"

type (
	// A Network makes sockets and describes the machine's place in the world.
	// `go doc tunneld/internal/machine/underlay Network` describes the methods.
	Network = underlay.Network
	// A Conn is a UDP socket that moves batches: datagrams laid end to end, each of
	// segment bytes but for the last, which may be shorter.
	Conn = underlay.Conn
)

// The limits of a [Conn].
const (
	MaxBatch    = underlay.MaxBatch    // bytes in one Write
	MaxSegments = underlay.MaxSegments // datagrams in one Write
	ReadSize    = underlay.ReadSize    // bytes that hold whatever one Read returns
)

// System returns the machine's own network.
func System() Network { return underlay.System(underlay.Options{}) }
