package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tunneld/identity"
	"tunneld/internal/api"
)

// An Account is a local user who wants to receive files.
type Account struct {
	Name string
	// Named means that it gets only what a sender addresses to it by name.
	Named bool
}

// A line holds the users who wait for files, in the order in which they came.
type line struct {
	mu      sync.Mutex
	waiting []*receiver
}

type receiver struct {
	Account
	from     identity.ID    // zero for any member
	transfer chan *PeerConn // has room for the one
	left     <-chan struct{}
}

// Receive waits for a member's Send. The connection lasts no longer than ctx.
func (n *Node) Receive(ctx context.Context, who Account, req api.ReceiveRequest) (*PeerConn, api.Partner, error) {
	from, err := n.sender(req)
	if err != nil {
		return nil, api.Partner{}, err
	}
	r := &receiver{who, from, make(chan *PeerConn, 1), ctx.Done()}
	n.line.join(r)
	defer n.line.leave(r)
	select {
	case c := <-r.transfer:
		return c, api.Partner{Peer: c.name, ID: c.in.Peer().String(), User: who.Name}, nil
	case <-ctx.Done():
		return nil, api.Partner{}, ctx.Err()
	case <-n.tasks.ctx.Done():
		return nil, api.Partner{}, errors.New("the tunnel went down; see `tunneld status`")
	}
}

// Place says where a Receive would stand.
func (n *Node) Place(who Account, req api.ReceiveRequest) (api.Place, error) {
	if _, err := n.sender(req); err != nil {
		return api.Place{}, err
	}
	self, _ := n.ledger.current().Member(n.self)
	return api.Place{Address: fmt.Sprintf("%s@%s", who.Name, self.Name), Named: who.Named, Behind: n.line.first()}, nil
}

func (c *core) sender(req api.ReceiveRequest) (identity.ID, error) {
	if req.From == "" {
		return identity.ID{}, nil
	}
	m, err := c.findPeer(req.From)
	return m.ID, err
}

// FindPeer looks up another member by name, virtual address or ID.
func (n *Node) FindPeer(peer string) (api.Member, error) {
	m, err := n.findPeer(peer)
	if err != nil {
		return api.Member{}, err
	}
	return describeMember(n.ledger.current(), m), nil
}

func (l *line) join(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, r)
}

func (l *line) leave(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *receiver) bool { return other == r })
}

// first names the user who gets the next transfer that names none, or is "".
func (l *line) first() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.waiting {
		if !r.Named {
			return r.Name
		}
	}
	return ""
}

// take removes and returns the first who may have a transfer, or nil.
func (l *line) take(from identity.ID, user string) *receiver {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range l.waiting {
		if (r.from == from || r.from == identity.ID{}) && (user == r.Name || user == "" && !r.Named) {
			l.waiting = slices.Delete(l.waiting, i, i+1)
			return r
		}
	}
	return nil
}
