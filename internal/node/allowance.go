package node

import (
	"context"
	"fmt"

	"tunneld/identity"
	"tunneld/internal/quota"
	"tunneld/mux"
)

// maxUserStreams leaves some of a link's streams for packets and control.
const maxUserStreams = mux.MaxStreams - 16

// An allowance counts the streams of one kind that are open with each peer.
type allowance = quota.Counts[identity.ID]

// openStream opens a stream on behalf of a user.
func (n *Node) openStream(ctx context.Context, peer identity.ID, h mux.Header) (*mux.Stream, error) {
	if !n.allowance.Take(peer, maxUserStreams) {
		return nil, fmt.Errorf("%d streams are open to that member, which is the limit; close some", maxUserStreams)
	}
	s, err := n.transport.mux.Open(ctx, peer, h)
	if err != nil {
		n.allowance.Give(peer)
		return nil, err
	}
	context.AfterFunc(s.Context(), func() { n.allowance.Give(peer) })
	return s, nil
}
