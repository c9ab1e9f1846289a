package node

import (
	"tunneld/internal/api"
	"tunneld/internal/metrics"
)

// Gauges describes the node in numbers. Unlike Status, it asks nothing of the network.
func (n *Node) Gauges() metrics.Gauges {
	r := n.ledger.current()
	g := metrics.Gauges{Up: true, Members: r.Len(), Peers: make(map[api.Path]int)}
	for m := range r.Members() {
		if m.ID != n.self {
			g.Peers[describePath(n.transport.socket.Path(m.ID).Kind)]++
		}
	}
	for _, server := range n.servers.all() {
		g.Servers++
		if described := server.describe(); described.Connected && described.TCP {
			g.ServersTCP++
		} else if described.Connected {
			g.ServersUDP++
		}
	}
	if a := n.advertiser; a != nil && a.server != nil && a.embeds(r) {
		g.Rendezvous = a.server.Census()
	}
	return g
}
