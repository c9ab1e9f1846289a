package mux

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/wire"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

const (
	// maxSealed is the size of the largest datagram: a train.
	maxSealed = 1<<16 - 1
	// bulkRun is how many datagrams are worth handing to another core.
	bulkRun = 8
)

// deliver gives each run of datagrams to the receiver of its lane.
func (t *Tunnel) deliver(from identity.ID, datagrams [][]byte) {
	p := t.peer(from)
	if p == nil {
		t.counters.Drop(tally.NoKeys, len(datagrams))
		return
	}
	for n := 0; len(datagrams) > 0; datagrams = datagrams[n:] {
		address, sealed := seal.AddressOf(datagrams[0])
		for n = 1; sealed && n < len(datagrams); n++ {
			if next, ok := seal.AddressOf(datagrams[n]); !ok || next != address {
				break
			}
		}
		if !sealed {
			p.takeHandshake(datagrams[0])
		} else if keys := p.receivingKeys(address.Index); keys != nil {
			p.receiver(address.Lane).take(origin{p, keys}, datagrams[:n])
		} else {
			t.counters.Drop(tally.NoKeys, n)
		}
	}
}

// An origin is the peer that a datagram claims to be from, and the keys that can prove it.
type origin struct {
	peer *tunnelPeer
	keys *seal.Keys // nil for a plain packet, which its stream has proved
}

// A receiver takes datagrams to the device:
//
//	open -> join -> check the source, filter -> write
//
// The goroutine that read them from the network does that itself. It leaves them in
// the inbox only for a device that may block, or where other cores can share the load.
type receiver struct {
	*Tunnel
	queue  offload.Queue
	blocks bool // the queue's Write may
	inbox  inbox

	mu     sync.Mutex // held by whoever opens datagrams
	from   *tunnelPeer
	opened int // bytes from it
	route  route
	joiner offload.Joiner
}

func newReceiver(t *Tunnel, q offload.Queue, blocks bool) *receiver {
	r := &receiver{Tunnel: t, queue: q, blocks: blocks, inbox: inbox{filled: task.NewSignal()}}
	r.joiner = offload.Joiner{Runs: t.runs, Emit: r.pass}
	return r
}

func (r *receiver) take(from origin, datagrams [][]byte) {
	if r.blocks || len(r.receivers) > 1 && (len(datagrams) >= bulkRun || r.inbox.busy.Load()) {
		datagrams = r.inbox.put(from, datagrams)
	}
	if r.blocks || len(datagrams) == 0 {
		r.counters.Drop(tally.InboxFull, len(datagrams))
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inbox.drain(r.open) // so that none is overtaken
	for _, d := range datagrams {
		r.open(from, d)
	}
	r.flush()
}

func (r *receiver) run(ctx context.Context) {
	for task.Wait(ctx, r.inbox.filled) {
		r.mu.Lock()
		r.inbox.drain(r.open)
		r.flush()
		r.mu.Unlock()
	}
}

func (r *receiver) open(from origin, datagram []byte) {
	if len(datagram) > maxSealed {
		r.counters.Drop(tally.TooLarge, 1)
		return
	}
	if from.peer != r.from {
		r.flush()
		r.from = from.peer
	}
	if from.keys == nil {
		r.join(append(r.joiner.Space(len(datagram)), datagram...), false)
		return
	}
	packet, label, err := from.keys.Open(r.joiner.Space(len(datagram)-seal.Overhead), datagram)
	r.join(packet, label.Unsummed)
	if err != nil {
		r.counters.Drop(reasonFor(err), 1)
		return
	}
	r.opened += len(datagram)
}

// join takes a packet that lies in the joiner's Space.
func (r *receiver) join(packet []byte, unsummed bool) {
	if !r.joiner.Add(len(packet), unsummed) && len(packet) > 0 {
		r.counters.Drop(tally.BadPacket, 1)
	}
}

func reasonFor(err error) tally.Reason {
	switch {
	case errors.Is(err, seal.ErrForged):
		return tally.ForgedSeal
	case errors.Is(err, seal.ErrReplayed):
		return tally.Replayed
	case errors.Is(err, seal.ErrIncomplete):
		return tally.Incomplete
	}
	return tally.BadPacket
}

func (r *receiver) flush() {
	r.joiner.Flush()
	if r.opened > 0 {
		r.from.traffic.Load().rx.Add(uint64(r.opened))
	}
	r.from, r.opened, r.route = nil, 0, route{}
}

// pass takes each frame that the joiner has made.
func (r *receiver) pass(f offload.Frame) {
	if src, _ := wire.PacketAddrs(f.Packet); !r.maySendFrom(src) {
		r.counters.Drop(tally.ForgedSource, f.Count())
		return
	}
	r.from.heard.set()
	if !r.filter.Inbound(r.from.id, f.Packet) {
		return
	}
	branch := r.branchFor(&f)
	if branch == nil {
		r.write(f)
		return
	}
	for packet := range f.Cut(true) {
		if !branch.Take(packet, false) {
			r.write(offload.Frame{Packet: packet})
		}
	}
}

func (r *receiver) maySendFrom(src netip.Addr) bool {
	if r.route.find(r.Tunnel, src) && r.route.id == r.from.id {
		return true
	}
	standby, ok := r.router.(standbyRouter)
	return ok && standby.Accepts(r.from.id, src)
}

func (r *receiver) write(f offload.Frame) {
	r.counters.Tunnel.Rx.Add(f.Count(), f.Size())
	if r.queue.Write(f) != nil {
		r.counters.Drop(tally.WriteFailed, f.Count())
	}
}
