package mux

import (
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

// Limits on the packets that wait for a peer's keys. Later ones are dropped.
const (
	maxHeldPackets = 128     // for one peer; the last run may go past it
	maxHeldBytes   = 4 << 20 // for all peers
	maxHeldTime    = 10 * time.Second
)

// maxReleaseRounds ends a release that packets join as fast as it can send them.
const maxReleaseRounds = 8

type heldPacket struct {
	offload.Frame
	lane    uint8
	expires time.Time
	carrier *Stream // the last that it rode on, if any
}

// hold keeps a copy of f for a peer that has no keys. If they have come meanwhile,
// it returns them instead.
func (t *Tunnel) hold(id identity.ID, lane uint8, f *offload.Frame) (*tunnelPeer, *seal.Keys) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[id]
	if keys := p.sendingKeys(); keys != nil {
		return p, keys
	}
	if t.heldBytes+len(f.Packet) <= maxHeldBytes {
		if p = t.wakeLocked(id); p != nil && p.heldCount < maxHeldPackets {
			held := heldPacket{Frame: *f, lane: lane, expires: time.Now().Add(maxHeldTime)}
			held.Packet = slices.Clone(f.Packet)
			p.held = append(p.held, held)
			p.heldCount += f.Count()
			t.heldBytes += len(f.Packet)
			p.holding.Notify()
			return nil, nil
		}
	}
	t.counters.Drop(tally.HoldFull, f.Count())
	return nil, nil
}

// release sends p's held packets, and only then lets new ones flow, so that none
// overtakes another.
func (t *Tunnel) release(p *tunnelPeer, keys *seal.Keys) {
	s := newSender(t, 0)
	for range maxReleaseRounds {
		held := t.takeHeld(p, keys)
		if len(held) == 0 {
			return
		}
		for _, h := range held {
			switch {
			case !t.stillOutbound(p.id, h.Packet):
				t.refuse(p.id, h.Packet)
			case h.riding() && keys.Labelled():
				t.counters.Tunnel.Tx.Add(1, h.Size())
			default:
				s.lane = h.lane
				s.seal(p, keys, &h.Frame)
			}
		}
		s.flush()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(p.held) > 0 {
		p.dropLocked(tally.HoldFull)
	}
	p.held = nil
	p.sending.Store(keys)
}

func (t *Tunnel) stillOutbound(to identity.ID, packet []byte) bool {
	if filter, ok := t.filter.(extendedFilter); ok {
		return filter.StillOutbound(to, packet)
	}
	return t.filter.Outbound(to, packet)
}

// takeHeld returns the packets that wait for p. If there are none, keys come into use.
func (t *Tunnel) takeHeld(p *tunnelPeer, keys *seal.Keys) (held []heldPacket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for p.expireLocked(); len(p.held) > 0; {
		held = append(held, p.popLocked())
	}
	if p.held = nil; len(held) == 0 {
		p.sending.Store(keys)
	}
	return held
}

// retire makes p idle, unless a packet or a stream is waiting for it.
func (t *Tunnel) retire(p *tunnelPeer) bool {
	wanted := !t.closed() && len(t.router.Prefixes(p.id)) > 0
	t.mu.Lock()
	defer t.mu.Unlock()
	p.expireLocked()
	if wanted && len(p.held)+len(p.offers) > 0 {
		return false
	}
	for len(p.held) > 0 {
		p.dropLocked(tally.HoldExpired)
	}
	for len(p.offers) > 0 {
		(<-p.offers).stream.Close()
	}
	delete(t.peers, p.id)
	return true
}

func (p *tunnelPeer) expireLocked() {
	for len(p.held) > 0 && time.Now().After(p.held[0].expires) {
		p.dropLocked(tally.HoldExpired)
	}
}

func (p *tunnelPeer) dropLocked(why tally.Reason) {
	held := p.popLocked()
	p.tunnel.counters.Drop(why, held.Count())
}

func (p *tunnelPeer) popLocked() heldPacket {
	held := p.held[0]
	p.held[0] = heldPacket{} // so that the array does not keep its bytes
	p.held = p.held[1:]
	p.heldCount -= held.Count()
	p.tunnel.heldBytes -= len(held.Packet)
	return held
}
