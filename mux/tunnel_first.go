package mux

import (
	"context"
	"slices"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/wire/pb"
)

// The first packet for a peer, and the first one back, do not wait for keys. They ride
// on the packets stream, which saves a round trip. A packet that has ridden stays held,
// in case the stream fails or the peer speaks version 1, which ignores it.

// maxFirstPacket leaves room in a frame for what encloses the packet.
const maxFirstPacket = maxFrame - 8

// sendFirst sends the first held packet, if one that can ride is there within wait.
func (k *streamKeying) sendFirst(wait time.Duration) error {
	ctx, cancel := context.WithTimeout(k.pairing.ctx, wait)
	defer cancel()
	p := k.pairing.peer
	packet := p.tunnel.lendFirst(p, k.stream)
	for packet == nil && ctx.Err() == nil && task.Wait(ctx, p.holding) {
		packet = p.tunnel.lendFirst(p, k.stream)
	}
	if packet == nil || !p.tunnel.stillOutbound(p.id, packet) {
		return nil
	}
	return k.send(&pb.KeyExchange{Packet: packet})
}

// sendFirstBack is for the end that did not open the stream. Its keys are a round trip
// away, and a packet that rode just before they came could be overtaken.
func (k *streamKeying) sendFirstBack() error {
	return k.sendFirst(k.stream.link.conn.ConnectionStats().MinRTT / 2)
}

// lendFirst returns a finished copy of p's first held packet, and notes that s carries
// it. It returns nil if there is none, or it is a run, too large or on its way already.
func (t *Tunnel) lendFirst(p *tunnelPeer, s *Stream) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.expireLocked(); len(p.held) == 0 {
		return nil
	}
	first := &p.held[0]
	if first.riding() || first.Count() > 1 || len(first.Packet) > maxFirstPacket {
		return nil
	}
	first.carrier = s
	frame := first.Frame
	frame.Packet = slices.Clone(frame.Packet)
	return slices.Collect(frame.Cut(true))[0]
}

func (h *heldPacket) riding() bool { return h.carrier != nil && h.carrier.ctx.Err() == nil }

// takeFirst passes on a packet that came on the stream.
func (p *tunnelPeer) takeFirst(packet []byte) {
	p.receiver(0).take(origin{peer: p}, [][]byte{packet})
}
