package guest

import (
	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/tally"
	"tunneld/internal/wire"
)

// Take implements mux.Branch.
func (g *Gateway) Take(packet []byte, local bool) bool {
	src, dst := wire.PacketAddrs(packet)
	to := g.guests.Load().byAddr[dst]
	switch {
	case to == nil:
		return false
	case local && !g.cfg.Local(src):
		g.cfg.Counters.Drop(tally.ForgedSource, 1)
	case len(packet) >= wire.MinTrain:
		g.cfg.Counters.Drop(tally.TooLarge, 1)
	default:
		g.send(to, packet)
	}
	return true
}

// Read implements mux.Branch.
func (g *Gateway) Read(bufs [][]byte, sizes []int, offset int) int {
	return g.toPeers.take(bufs, sizes, offset)
}

// route disposes of a guest's packet, unless it is for the node's interface.
// WireGuard has checked that the source is the sender's own address.
func (g *Gateway) route(packet []byte) (local bool) {
	if len(packet) >= wire.MinTrain { // it would be taken for a train
		g.cfg.Counters.Drop(tally.TooLarge, 1)
		return false
	}
	guests := g.guests.Load().byAddr
	src, dst := wire.PacketAddrs(packet)
	if from := guests[src]; from == nil || !g.cfg.Filter.Inbound(from.ID, packet) {
		return false
	}
	if to := guests[dst]; to != nil {
		g.send(to, packet)
	} else if local = g.cfg.Local(dst); !local {
		g.enqueue(g.toPeers, packet)
	}
	return local
}

// send fits a packet to the guest's MTU, as a router would.
func (g *Gateway) send(to *served, packet []byte) {
	switch {
	case !g.cfg.Filter.Outbound(to.ID, packet):
	case len(packet) <= MTU:
		g.enqueue(g.toGuests, packet)
	case mayFragment(packet):
		for piece := range fragments(packet) {
			g.enqueue(g.toGuests, piece)
		}
	default:
		g.cfg.Counters.Drop(tally.TooLarge, 1)
		const offset = device.MessageTransportHeaderSize
		if reply := appendTooBig(make([]byte, offset, MTU), packet); g.route(reply[offset:]) {
			_, _ = g.cfg.Tunnel.WriteLocal([][]byte{reply}, offset) // the next packet earns another
		}
	}
}

func (g *Gateway) enqueue(q *queue, packet []byte) {
	if !q.put(packet) {
		g.cfg.Counters.Drop(tally.InboxFull, 1)
	}
}
