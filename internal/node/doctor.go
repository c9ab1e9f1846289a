package node

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/doctor"
	"tunneld/internal/settings"
)

// Examine runs the node's checkers. It sends to servers, and never to peers.
func (n *Node) Examine(ctx context.Context) []api.Finding {
	return doctor.Run(ctx, append([]doctor.Checker{n.checkNetwork}, n.checkers...)...)
}

func (n *Node) checkNetwork(ctx context.Context) []api.Finding {
	mapper := n.mapper.Load()
	network := doctor.Network{Port: n.Port, NoSpray: !n.enabled(settings.Spray), NoPortMap: mapper == nil}
	if mapper != nil {
		network.Mapping = mapper.Status(ctx)
	}
	network.Checkup, _ = n.transport.socket.Checkup(ctx) // the findings explain an empty one
	for _, s := range n.servers.all() {
		server := doctor.Server{ServerStatus: s.carrier.Status(), Embedded: s.ID == n.servers.embedded.ID}
		if err := s.Err(); err != nil { // the carrier is the first to notice a silence
			server.Err = s.cause(err)
		}
		network.Servers = append(network.Servers, server)
	}
	return network.Findings()
}
