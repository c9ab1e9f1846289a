// Package tally holds the counters that the packet path adds to. Counting is an
// atomic add, once a batch or once a drop, and allocates nothing.
package tally

import "sync/atomic"

// Counters are shared by the layers of a node, and may outlive it. The zero
// value is ready to use.
type Counters struct {
	Tunnel        Duplex // IP packets at the interface
	Direct, Relay Duplex // datagrams exchanged with peers, by path
	Relayed       Flow   // datagrams that a rendezvous has forwarded
	Drops         [reasons]atomic.Uint64
	Rounds        [methods][results]atomic.Uint64
}

// Drop counts n packets as dropped.
func (c *Counters) Drop(why Reason, n int) { c.Drops[why].Add(uint64(n)) }

// Path returns Relay or Direct.
func (c *Counters) Path(relayed bool) *Duplex {
	if relayed {
		return &c.Relay
	}
	return &c.Direct
}

// A Duplex is traffic from peers and to them.
type Duplex struct{ Rx, Tx Flow }

// A Flow is traffic in one direction.
type Flow struct {
	Packets, Bytes atomic.Uint64
	_              [48]byte // fills a cache line, since each flow has its own goroutine
}

// Add counts a batch.
func (f *Flow) Add(packets, bytes int) {
	f.Packets.Add(uint64(packets))
	f.Bytes.Add(uint64(bytes))
}

// AddAll counts a batch of datagrams, and returns their size.
func (f *Flow) AddAll(datagrams [][]byte) (bytes int) {
	for _, d := range datagrams {
		bytes += len(d)
	}
	f.Add(len(datagrams), bytes)
	return bytes
}
