package mux

import (
	"errors"
	"os"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

const (
	// readErrorPause keeps a device whose reads all fail from taking a core.
	readErrorPause = 100 * time.Millisecond
	// deviceOffset is the room that a [tun.Device] may want before a packet.
	deviceOffset = 16
	// fullBatch is the size from which a batch leaves without a look for more.
	fullBatch = 48 << 10
)

// An extendedFilter is a Filter with the further methods of a policy.Filter.
type extendedFilter interface {
	// StillOutbound judges a packet again that was held.
	StillOutbound(to identity.ID, packet []byte) bool
	// Reset returns the answer to a refused packet, or nil.
	Reset(peer identity.ID, packet []byte) []byte
}

// A fittingNetwork is a Network that knows its paths, as a punch.Socket does.
type fittingNetwork interface {
	// Fit returns the size of the largest datagram, up to size, that gets to peer whole.
	Fit(peer identity.ID, size int) int
}

// A sender takes packets from the device to the network:
//
//	read -> route, filter -> cut and seal -> send
//
// It gathers datagrams for one peer until the device has no more, so it never waits
// for a batch to fill.
type sender struct {
	*Tunnel
	lane  uint8
	route route

	// The batch. Its datagrams lie end to end in buffer.
	to             *tunnelPeer
	buffer         []byte
	datagrams      [][]byte
	packets, bytes int
}

func newSender(t *Tunnel, lane int) *sender {
	return &sender{Tunnel: t, lane: uint8(lane % seal.Lanes)}
}

// run returns once the device is closed, and rides out any other error.
func (s *sender) run(q offload.Reader) {
	for failing := false; ; {
		err := s.sendBatch(q)
		switch {
		case err == nil:
		case errors.Is(err, offload.ErrBadFrame):
			s.counters.Drop(tally.BadPacket, 1)
			continue
		case errors.Is(err, os.ErrClosed) || s.closed():
			return
		case failing:
			task.Sleep(s.tasks.Context(), readErrorPause)
		default:
			s.mux.cfg.Log.Warn("cannot read from the interface", "error", err)
		}
		failing = err != nil
	}
}

// sendBatch waits for a frame, and sends it with those that are ready behind it.
func (s *sender) sendBatch(q offload.Reader) error {
	defer s.flush()
	s.to, s.route = nil, route{}
	for i := range underlay.MaxSegments {
		f, err := q.Read(i == 0)
		if len(f.Packet) > 0 {
			s.take(&f)
		}
		if err != nil || len(f.Packet) == 0 || len(s.buffer) >= fullBatch {
			return err
		}
	}
	return nil
}

func (s *sender) take(f *offload.Frame) {
	branch := s.branchFor(f)
	if branch == nil {
		s.forward(f)
		return
	}
	for packet := range f.Cut(true) {
		if !branch.Take(packet, true) {
			s.forward(&offload.Frame{Packet: packet})
		}
	}
}

func (s *sender) forward(f *offload.Frame) {
	if _, dst := wire.PacketAddrs(f.Packet); !s.route.find(s.Tunnel, dst) {
		s.counters.Drop(tally.NoRoute, f.Count())
		if dst.IsGlobalUnicast() { // and not the system's own chatter
			s.mux.refused()
		}
		return
	}
	id := s.route.id
	if !s.filter.Outbound(id, f.Packet) {
		s.refuse(id, f.Packet)
		return
	}
	p := s.to
	if p == nil || p.id != id {
		p = s.peer(id)
	}
	keys := p.sendingKeys()
	if keys == nil {
		p, keys = s.hold(id, s.lane, f)
	}
	if keys != nil {
		s.seal(p, keys, f)
	}
}

// refuse spares the sender of a packet that may not leave the wait for an answer.
func (t *Tunnel) refuse(to identity.ID, packet []byte) {
	t.mux.refused()
	if filter, ok := t.filter.(extendedFilter); ok {
		if reset := filter.Reset(to, packet); reset != nil {
			_, _ = t.device.Write([][]byte{append(make([]byte, deviceOffset), reset...)}, deviceOffset) // TCP will ask again
		}
	}
}

// seal adds f's packets to the batch.
func (s *sender) seal(p *tunnelPeer, keys *seal.Keys, f *offload.Frame) {
	if p != s.to {
		s.flush()
		s.to = p
	}
	label, room := seal.Label{}, seal.MaxPacket
	if keys.Labelled() {
		label, room = seal.Label{Lane: s.lane, Unsummed: f.Unsummed()}, s.room(p.id, f.Largest())
		f.Narrow(room)
	}
	count, pieces := f.Count(), ceilDiv(f.Largest(), room)
	if f.Largest() > seal.MaxPacket || pieces > seal.MaxPieces {
		s.counters.Drop(tally.TooLarge, count)
		return
	}
	counter, ok := keys.Reserve(count * pieces)
	if keys.Worn() {
		p.wake.Notify()
	}
	if !ok {
		s.counters.Drop(tally.NoKeys, count)
		return
	}
	s.packets, s.bytes = s.packets+count, s.bytes+f.Size()
	if pieces > 1 {
		label.Pieces = uint8(pieces)
	}
	for packet := range f.Cut(!label.Unsummed) {
		size := ceilDiv(len(packet), pieces)
		for i := range pieces {
			label.Piece = uint8(i)
			piece := packet[min(i*size, len(packet)):min((i+1)*size, len(packet))]
			s.makeRoom(len(piece) + seal.Overhead)
			start := len(s.buffer)
			s.buffer = keys.Seal(s.buffer, counter, label, piece)
			s.datagrams = append(s.datagrams, s.buffer[start:])
			counter++
		}
	}
}

// room returns how much of a packet one datagram can take to a peer.
func (s *sender) room(to identity.ID, packet int) int {
	if network, ok := s.mux.cfg.Network.(fittingNetwork); ok && packet+seal.Overhead > packetSize {
		return network.Fit(to, packet+seal.Overhead) - seal.Overhead
	}
	return packet
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// makeRoom sends the batch if one system call could not take another datagram.
func (s *sender) makeRoom(size int) {
	if len(s.buffer)+size > underlay.MaxBatch || len(s.datagrams) == underlay.MaxSegments {
		s.flush()
	}
}

func (s *sender) flush() {
	if len(s.datagrams) > 0 {
		s.counters.Tunnel.Tx.Add(s.packets, s.bytes)
		s.to.sent.set()
		s.to.send(s.datagrams, len(s.buffer))
	}
	s.buffer, s.datagrams, s.packets, s.bytes = s.buffer[:0], s.datagrams[:0], 0, 0
}
