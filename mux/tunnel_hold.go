package mux

import (
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
)

// Limits on the packets that wait for a peer's keys. Later ones are dropped.
const (
	maxHeldPackets = 128     // for one peer
	maxHeldBytes   = 4 << 20 // for all peers
	maxHeldTime    = 10 * time.Second
)

type heldPacket struct {
	data    []byte
	expires time.Time
}

// hold keeps a copy of a packet for a peer that is not ready for it.
func (t *Tunnel) hold(id identity.ID, packet []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.heldBytes+len(packet) > maxHeldBytes {
		t.counters.Drop(tally.HoldFull, 1)
		return
	}
	p := t.wakeLocked(id)
	if p == nil || len(p.held) == maxHeldPackets {
		t.counters.Drop(tally.HoldFull, 1)
		return
	}
	p.held = append(p.held, heldPacket{slices.Clone(packet), time.Now().Add(maxHeldTime)})
	t.heldBytes += len(packet)
}

// release has the device's reader send p's held packets. Only the reader lets
// new packets flow, after the held ones, so that none overtakes another.
func (t *Tunnel) release(p *tunnelPeer) {
	t.mu.Lock()
	t.releasing = append(t.releasing, p)
	t.releases.Store(true)
	t.mu.Unlock()
	t.device.source.interrupt()
}

// suspend undoes release: packets for p are held again.
func (t *Tunnel) suspend(p *tunnelPeer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releasing = slices.DeleteFunc(t.releasing, func(q *tunnelPeer) bool { return q == p })
	p.flowing.Store(false)
}

// readReleased is a device's Read for the packets that were held.
func (t *Tunnel) readReleased(bufs [][]byte, sizes []int, offset int) (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.releasing) > 0 && n < len(bufs) {
		p := t.releasing[0]
		p.expireLocked()
		if len(p.held) == 0 {
			p.held = nil
			p.flowing.Store(true)
			t.releasing = slices.Delete(t.releasing, 0, 1)
			continue
		}
		sizes[n] = copy(bufs[n][offset:], p.popLocked())
		n++
	}
	t.releases.Store(len(t.releasing) > 0)
	return n
}

// retire makes p idle, unless a packet or a stream is waiting for it.
func (t *Tunnel) retire(p *tunnelPeer) bool {
	wanted := t.ctx.Err() == nil && len(t.router.Prefixes(p.id)) > 0
	t.mu.Lock()
	defer t.mu.Unlock()
	p.expireLocked()
	if wanted && len(p.held)+len(p.offers) > 0 {
		return false
	}
	t.counters.Drop(tally.HoldExpired, len(p.held))
	for len(p.held) > 0 {
		p.popLocked()
	}
	for len(p.offers) > 0 {
		(<-p.offers).stream.Close()
	}
	delete(t.peers, p.id)
	return true
}

func (p *tunnelPeer) expireLocked() {
	for len(p.held) > 0 && time.Now().After(p.held[0].expires) {
		p.tunnel.counters.Drop(tally.HoldExpired, 1)
		p.popLocked()
	}
}

func (p *tunnelPeer) popLocked() []byte {
	data := p.held[0].data
	p.held = p.held[1:]
	p.tunnel.heldBytes -= len(data)
	return data
}
