package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/node"
)

func ping(ctx context.Context, n *node.Node, req api.PingRequest) (api.Pong, error) {
	return n.Observer.Ping(ctx, req.Peer)
}

func connect(ctx context.Context, n *node.Node, req api.ConnectRequest) (api.None, error) {
	return api.None{}, n.Connect(ctx, req)
}
