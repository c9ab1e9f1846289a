package node

import (
	"context"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/doctor"
	"tunneld/internal/settings"
)

// firstAnswerTime is how long a server that is new to the node is not blamed for silence.
const firstAnswerTime = 2 * time.Second

// Examine runs the node's checkers. It sends to servers, and never to peers.
func (n *Node) Examine(ctx context.Context) []api.Finding {
	return doctor.Run(ctx, append([]doctor.Checker{n.checkNetwork}, n.checkers...)...)
}

func (n *Node) checkNetwork(ctx context.Context) []api.Finding {
	for _, s := range n.servers.all() {
		ctx, cancel := context.WithDeadline(ctx, s.dialled.Add(firstAnswerTime))
		_ = s.Ready(ctx) // a failure is among the findings
		cancel()
	}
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
