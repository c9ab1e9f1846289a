package mux

import (
	"context"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/wire/seal"
)

// The pause after an attempt that gave no keys doubles between these.
const (
	minReopenDelay = 100 * time.Millisecond
	maxReopenDelay = 2 * time.Second
)

const maxWaitingOffers = 4

// A tunnelPeer is a peer that is not idle: packets flow, or wait to.
type tunnelPeer struct {
	id      identity.ID
	tunnel  *Tunnel
	number  int         // spreads peers over the receivers
	offers  chan *offer // streams that the peer opened; sent under Tunnel.mu
	wake    task.Signal // the keys are worn, or the routes have changed
	holding task.Signal // a packet has been held
	revived task.Signal // a path to it has begun to work

	pairing     atomic.Pointer[pairing]   // nil between two
	sending     atomic.Pointer[seal.Keys] // nil while packets are held
	traffic     atomic.Pointer[counters]  // the link's, once there is one
	held        []heldPacket              // guarded by Tunnel.mu
	heldCount   int                       // the packets that held stands for; likewise
	sent, heard flag                      // a packet, since the last upkeep
}

type flag struct{ atomic.Bool }

func (f *flag) set() {
	if !f.Load() { // spares the cache line
		f.Store(true)
	}
}

func newTunnelPeer(t *Tunnel, id identity.ID, number int) *tunnelPeer {
	p := &tunnelPeer{
		id: id, tunnel: t, number: number,
		offers: make(chan *offer, maxWaitingOffers), wake: task.NewSignal(), holding: task.NewSignal(), revived: task.NewSignal(),
	}
	p.traffic.Store(new(counters))
	return p
}

// run has one pairing after another, for as long as something waits.
func (p *tunnelPeer) run(ctx context.Context) {
	var next *offer
	for delay := minReopenDelay; next != nil || !p.tunnel.retire(p); {
		if next == nil && len(p.offers) > 0 {
			next = <-p.offers
		}
		pr := newPairing(ctx, p)
		var err error
		if next, err = pr.run(next); err != nil {
			p.tunnel.mux.cfg.Log.Debug("packets stream ended", "peer", p.id.Short(), "cause", err)
		}
		if pr.sending != nil {
			delay = minReopenDelay
		} else if next == nil {
			next = p.awaitOffer(ctx, delay)
			delay = min(2*delay, maxReopenDelay)
		}
	}
}

// awaitOffer returns nil unless the peer opens a stream within d. A new path ends the wait.
func (p *tunnelPeer) awaitOffer(ctx context.Context, d time.Duration) *offer {
	select {
	case o := <-p.offers:
		return o
	case <-time.After(d):
	case <-p.revived:
	case <-ctx.Done():
	}
	return nil
}

// sendingKeys returns nil if there are none, or p is nil.
func (p *tunnelPeer) sendingKeys() *seal.Keys {
	if p == nil {
		return nil
	}
	return p.sending.Load()
}

func (p *tunnelPeer) receivingKeys(index seal.Index) *seal.Keys {
	if pr := p.pairing.Load(); pr != nil {
		return pr.receiving.find(index)
	}
	return nil
}

func (p *tunnelPeer) receiver(lane uint8) *receiver {
	return p.tunnel.receivers[(p.number+int(lane))%len(p.tunnel.receivers)]
}

// takeHandshake borrows a datagram that is not a sealed packet.
func (p *tunnelPeer) takeHandshake(datagram []byte) {
	if pr := p.pairing.Load(); pr == nil || !pr.wireGuard.take(datagram) {
		p.tunnel.counters.Drop(tally.NoKeys, 1)
	}
}

// send takes datagrams of size bytes in all.
func (p *tunnelPeer) send(datagrams [][]byte, size int) {
	p.traffic.Load().tx.Add(uint64(size))
	p.tunnel.mux.cfg.Network.Send(p.id, datagrams)
}
