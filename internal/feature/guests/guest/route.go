package guest

import (
	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

// headroom goes before a packet that is written to the node's interface.
const headroom = device.MessageTransportHeaderSize

// Take implements mux.Branch.
func (g *Gateway) Take(packet []byte, local bool) bool {
	src, dst := wire.PacketAddrs(packet)
	to := g.guests.Load().byAddr[dst]
	switch {
	case to == nil:
		return false
	case local && g.cfg.NameServer(src) && hasDNSPort(packet, sourcePort) && len(packet) <= MTU:
		g.enqueue(g.toGuests, packet)
	case local && !g.cfg.Local(src):
		g.cfg.Counters.Drop(tally.ForgedSource, 1)
	case len(packet) >= wire.MinTrain:
		g.cfg.Counters.Drop(tally.TooLarge, 1)
	case !g.send(to, packet) && local:
		if reset := g.cfg.Filter.Reset(to.ID, packet); reset != nil {
			_, _ = g.cfg.Tunnel.WriteLocal([][]byte{append(make([]byte, headroom), reset...)}, headroom) // TCP will ask again
		}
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
	from := guests[src]
	if from == nil {
		return false
	}
	if g.cfg.NameServer(dst) && hasDNSPort(packet, destinationPort) {
		return true
	}
	if !g.cfg.Filter.Inbound(from.ID, packet) {
		if reset := g.cfg.Filter.Reset(from.ID, packet); reset != nil {
			g.enqueue(g.toGuests, reset)
		}
		return false
	}
	if to := guests[dst]; to != nil {
		g.send(to, packet)
	} else if local = g.cfg.Local(dst); !local {
		g.enqueue(g.toPeers, packet)
	}
	return local
}

// send fits a packet to the guest's MTU, as a router would. It reports whether the
// filter allowed it.
func (g *Gateway) send(to *served, packet []byte) bool {
	switch {
	case !g.cfg.Filter.Outbound(to.ID, packet):
		return false
	case len(packet) <= MTU:
		g.enqueue(g.toGuests, packet)
	case mayFragment(packet):
		for piece := range fragments(packet) {
			g.enqueue(g.toGuests, piece)
		}
	default:
		g.cfg.Counters.Drop(tally.TooLarge, 1)
		if reply := appendTooBig(make([]byte, headroom, MTU), packet); g.route(reply[headroom:]) {
			_, _ = g.cfg.Tunnel.WriteLocal([][]byte{reply}, headroom) // the next packet earns another
		}
	}
	return true
}

func (g *Gateway) enqueue(q *queue, packet []byte) {
	if !q.put(packet) {
		g.cfg.Counters.Drop(tally.InboxFull, 1)
	}
}
