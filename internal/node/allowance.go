package node

import (
	"context"
	"fmt"
	"sync"

	"tunneld/identity"
	"tunneld/mux"
)

// maxUserStreams leaves some of a link's streams for packets and control.
const maxUserStreams = mux.MaxStreams - 16

// An allowance counts the streams that users have opened to each peer.
type allowance struct {
	mu   sync.Mutex
	open map[identity.ID]int
}

// add changes the count, unless that would take it past the limit.
func (a *allowance) add(peer identity.ID, n int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[peer]+n > maxUserStreams {
		return false
	}
	if a.open == nil {
		a.open = map[identity.ID]int{}
	}
	if a.open[peer] += n; a.open[peer] == 0 {
		delete(a.open, peer)
	}
	return true
}

// openStream opens a stream on behalf of a user.
func (n *Node) openStream(ctx context.Context, peer identity.ID, h mux.Header) (*mux.Stream, error) {
	if !n.allowance.add(peer, 1) {
		return nil, fmt.Errorf("%d streams are open to that member, which is the limit; close some", maxUserStreams)
	}
	s, err := n.transport.mux.Open(ctx, peer, h)
	if err != nil {
		n.allowance.add(peer, -1)
		return nil, err
	}
	context.AfterFunc(s.Context(), func() { n.allowance.add(peer, -1) })
	return s, nil
}
