package node

import (
	"context"
	"slices"
	"time"
)

const (
	// The wait between a stray node's questions doubles between these.
	firstAsk, lastAsk = 3 * time.Second, time.Minute
	// maxAsked is how many recent peers it asks, besides the host.
	maxAsked = 3
)

// askAround links to the host and a few recent peers whenever none of the
// roster's servers will have the node. It may have missed a removal, a change
// of servers, or the host's move, and links bring the roster.
func (n *Node) askAround(ctx context.Context) {
	for wait := firstAsk; pause(ctx, wait); wait = min(2*wait, lastAsk) {
		if n.serverless() || slices.ContainsFunc(n.servers.all(), func(s *server) bool { return s.Err() == nil }) {
			continue
		}
		recent, _ := n.Store.Recent() // the host may still answer
		for _, peer := range recent[:min(len(recent), maxAsked)] {
			n.control.open(peer.ID)
		}
		if !n.hosting() {
			n.control.open(n.host)
		}
	}
}
