package mux

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
)

const (
	// maxBurst is the packets that fit one system call, with a relay's headers.
	maxBurst = 53
	// A burst is at most one in burstsPerWindow of the congestion window. While one
	// is gathered the others are under way, and their acknowledgements complete it.
	burstsPerWindow = 4
	// burstWait is how long a burst waits for packets that do not come.
	burstWait = 500 * time.Microsecond
)

// An outbox gathers quic-go's single writes to one peer into bursts, which the Network
// sends in one system call. A full packet says that more follow; any other leaves at once.
type outbox struct {
	to   identity.ID
	conn atomic.Pointer[quic.Conn] // of the chosen link, or nil

	lock  chan struct{} // held across Network.Send, which may wait
	burst *burst        // or nil
	late  *time.Timer   // nil until a burst has waited
}

type burst struct {
	packets [][]byte
	room    int // in packets
	buffer  [maxBurst][packetSize]byte
}

var bursts = sync.Pool{New: func() any { return new(burst) }}

// write borrows a packet of at most packetSize bytes.
func (o *outbox) write(network Network, packet []byte) {
	o.lock <- struct{}{}
	defer func() { <-o.lock }()
	if o.burst == nil {
		room := o.room(packet)
		if room <= 1 {
			network.Send(o.to, [][]byte{packet})
			return
		}
		o.begin(network, room)
	}
	b := o.burst
	b.packets = append(b.packets, append(b.buffer[len(b.packets)][:0], packet...))
	if len(packet) != packetSize || len(b.packets) == b.room {
		o.flush(network)
	}
}

// room returns the length of a burst that begins with first.
func (o *outbox) room(first []byte) int {
	conn := o.conn.Load()
	if conn == nil || len(first) != packetSize {
		return 1
	}
	return min(int(conn.ConnectionStats().CongestionWindow)/packetSize/burstsPerWindow, maxBurst)
}

func (o *outbox) begin(network Network, room int) {
	o.burst = bursts.Get().(*burst)
	o.burst.packets, o.burst.room = o.burst.packets[:0], room
	if o.late != nil {
		o.late.Reset(burstWait)
		return
	}
	o.late = time.AfterFunc(burstWait, func() {
		o.lock <- struct{}{}
		defer func() { <-o.lock }()
		if o.burst != nil {
			o.flush(network)
		}
	})
}

func (o *outbox) flush(network Network) {
	o.late.Stop()
	network.Send(o.to, o.burst.packets)
	bursts.Put(o.burst)
	o.burst = nil
}
