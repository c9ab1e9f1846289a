package punch

import (
	"net/netip"

	"tunneld/identity"
)

// A socketID names a socket for the machine. A spare UDP socket comes to be
// when something is first sent from it.
type socketID uint64

const mainSocket socketID = 0

// A hop is a local socket and a remote address.
type hop struct {
	socket socketID
	addr   netip.AddrPort
}

// An effect is something that the machine wants done, in order.
type effect interface{ perform(*Socket) }

type (
	// transmit sends a datagram, with the system's TTL if ttl is 0.
	transmit struct {
		hop      hop
		ttl      int
		datagram []byte
	}
	// closeSocket ends a spare socket or a stream.
	closeSocket struct{ socket socketID }
	// trace asks for machine.traced.
	trace struct{ to netip.AddrPort }
	// locate asks for machine.located.
	locate struct{ peer identity.ID }
	// resolve asks for machine.resolved.
	resolve struct{ server *server }
	// dial asks for a stream to a server, and then machine.dialed.
	dial struct {
		server *server
		socket socketID
	}
	// rebound tells that a server's binding has changed. It is 0 if lost.
	rebound struct {
		server  *server
		binding uint64
	}
	// mended tells that the way to a server has stopped losing Hellos.
	mended struct{ server *server }
	// release sends what waited for a peer's first path.
	release struct {
		way       way
		datagrams [][]byte
	}
	// faltered is the callback of that name in Config.
	faltered struct{ peer identity.ID }
	// reached is the callback of that name in Config.
	reached struct {
		peer identity.ID
		addr netip.AddrPort
	}
)
