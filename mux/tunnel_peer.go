package mux

import (
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
)

// The pause after an attempt that gave no keys doubles between these.
const (
	minReopenDelay = 100 * time.Millisecond
	maxReopenDelay = 2 * time.Second
)

const maxWaitingOffers = 4

// A tunnelPeer is a peer that is not idle: packets flow, or wait to.
type tunnelPeer struct {
	endpoint
	tunnel *Tunnel
	offers chan *offer // streams that the peer opened; sent under Tunnel.mu
	wake   task.Signal // the handshake has moved on, or the routes have
	shake  handshake
	gauge  trainGauge

	traffic atomic.Pointer[counters] // the link's, once there is one
	held    []heldPacket             // guarded by Tunnel.mu
	flowing atomic.Bool              // packets go straight to WireGuard
	trains  atomic.Bool              // the peer takes them
	used    atomic.Bool              // a packet has passed since this was last cleared
}

func newTunnelPeer(t *Tunnel, id identity.ID) *tunnelPeer {
	p := &tunnelPeer{
		endpoint: endpoint{id},
		tunnel:   t,
		offers:   make(chan *offer, maxWaitingOffers),
		wake:     task.NewSignal(),
	}
	p.traffic.Store(new(counters))
	p.shake.leads = t.mux.self.Compare(id) < 0
	p.shake.changed = p.wake
	return p
}

func (p *tunnelPeer) interrupt() { p.wake.Notify() }

// run has one pairing after another, for as long as something waits.
func (p *tunnelPeer) run() {
	var next *offer
	for delay := minReopenDelay; next != nil || !p.tunnel.retire(p); {
		if next == nil && len(p.offers) > 0 {
			next = <-p.offers
		}
		pr := newPairing(p)
		var err error
		if next, err = pr.run(next); err != nil {
			p.tunnel.mux.cfg.Log.Debug("packets stream ended", "peer", p.id.Short(), "cause", err)
		}
		if pr.flowed {
			delay = minReopenDelay
		} else if next == nil {
			next = p.awaitOffer(delay)
			delay = min(2*delay, maxReopenDelay)
		}
	}
}

// awaitOffer returns nil unless the peer opens a stream within d.
func (p *tunnelPeer) awaitOffer(d time.Duration) *offer {
	select {
	case o := <-p.offers:
		return o
	case <-time.After(d):
	case <-p.tunnel.ctx.Done():
	}
	return nil
}

// send hands WireGuard's messages to the network.
func (p *tunnelPeer) send(datagrams ...[]byte) {
	p.traffic.Load().tx.Add(totalSize(datagrams))
	p.tunnel.mux.cfg.Network.Send(p.id, datagrams)
}

func totalSize(datagrams [][]byte) (size uint64) {
	for _, d := range datagrams {
		size += uint64(len(d))
	}
	return size
}
