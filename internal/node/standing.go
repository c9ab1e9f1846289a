package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/store"
	"tunneld/mux"
)

const (
	// codeRemoved refuses every stream of a removed member. Coming from the host
	// it is as good as the roster, which a removed member is no longer shown.
	codeRemoved = mux.CodeApplication + 1000

	leaveTimeout = 5 * time.Second
	leaveRetry   = 100 * time.Millisecond
)

// Opening a leave stream asks the host for the opener's removal.
var leaveHeader = mux.Header{Kind: mux.Duplex, Method: "leave", Version: 1}

// Outdated is closed once the node cannot go on as it is: it was removed, or a
// restored host has given it other addresses. The store then says which.
func (n *Node) Outdated() <-chan struct{} { return n.standing.Done() }

// Done is closed when Close begins.
func (n *Node) Done() <-chan struct{} { return n.tasks.ctx.Done() }

// followSelf notices when the roster outdates the node, and ends its links
// without waiting for peers to say that they have.
func (n *Node) followSelf(before, after *roster.Roster) {
	if before == nil {
		return
	}
	was, _ := before.Member(n.self)
	if now, _ := after.Member(n.self); now.IPv4 == was.IPv4 {
		return
	}
	n.outdate()
	for _, peer := range n.transport.mux.Linked() {
		n.transport.drop(peer)
	}
}

// heed acts on an error from a stream to the host, if it tells of our removal.
func (c *core) heed(err error) {
	if refusal, ok := errors.AsType[*mux.Error](err); !ok || refusal.Code != codeRemoved {
		return
	}
	if err := c.Store.UpdatePrefs(func(p *store.Prefs) { p.Removed = c.self }); err != nil {
		c.Log.Warn("this machine was removed, and cannot note it", "err", err)
		return
	}
	c.outdate()
}

// Leave asks the host to remove this node, and reports whether it has.
func (n *Node) Leave(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	defer context.AfterFunc(n.standing, cancel)()
	// The removal ends the link, so the answer is the refusal of the next try.
	for {
		stream, err := n.transport.mux.Open(ctx, n.host, leaveHeader)
		if err == nil {
			stream.Close()
		}
		n.heed(err)
		if !pause(ctx, leaveRetry) {
			return n.standing.Err() != nil
		}
	}
}

func (c *core) serveLeave(stream *mux.Stream) {
	err := c.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		return r.Remove(c.key, stream.Peer(), roster.ReasonLeft, time.Now())
	})
	if err != nil {
		c.Log.Warn("a member cannot leave", "peer", stream.Peer().Short(), "err", err)
	}
}

// Cloned reports whether a server sees another running machine with this key.
func (n *Node) Cloned() bool {
	return slices.ContainsFunc(n.servers.all(), func(s *server) bool { return s.Cloned() })
}

func (n *Node) reportClones(_ context.Context, status *api.Status) {
	if n.Cloned() {
		status.Notices = append(status.Notices, "Another running machine has this machine's key, as after cloning a disk. "+
			"On the copy, run `tunneld leave --local` and join with a new invite.")
	}
	for i := range status.Peers {
		peer := &status.Peers[i]
		if peer.Cloned = peer.Cloned || n.transport.socket.Path(peer.ID).Cloned; peer.Cloned {
			status.Notices = append(status.Notices, fmt.Sprintf("Two running machines have the key of %s, as after cloning a disk, "+
				"and only one gets its traffic. On the copy, run `tunneld leave --local` and join with a new invite.", peer.Name))
		}
	}
}
