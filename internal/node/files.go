package node

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/pb"
	"tunneld/mux"
	"tunneld/policy"
)

// A transfer is two one-way streams, both opened by the sender. "receipts" comes
// first, and brings the ticket that joins "files" to it.
var (
	receiptsHeader = mux.Header{Kind: mux.Source, Method: "receipts", Version: 1}
	filesHeader    = mux.Header{Kind: mux.Sink, Method: "files", Version: 1}
)

// Send connects to a waiting Receive at a member. It does not wait for one.
func (n *Node) Send(ctx context.Context, req api.SendRequest) (_ *PeerConn, _ api.Partner, err error) {
	m, err := n.findPeer(req.Peer)
	if err != nil {
		return nil, api.Partner{}, err
	}
	var opened []*mux.Stream
	defer func() {
		if err = streamError(m.Name, err); err != nil {
			for _, s := range opened {
				s.Abort(mux.CodeClosed, "")
			}
		}
	}()
	for _, h := range []mux.Header{receiptsHeader, filesHeader} {
		s, err := n.openStream(ctx, m.ID, h)
		if err != nil {
			return nil, api.Partner{}, err
		}
		opened = append(opened, s)
	}
	receipts, files := opened[0], opened[1]
	var grant pb.StreamGrant
	if err := readGreeting(ctx, receipts, &grant); err != nil {
		return nil, api.Partner{}, err
	}
	if err := sendGreeting(files, &pb.StreamRequest{Ticket: grant.GetTicket(), User: req.User}); err != nil {
		return nil, api.Partner{}, err
	}
	if err := readGreeting(ctx, receipts, &grant); err != nil {
		return nil, api.Partner{}, err
	}
	return n.peerConn(receipts, files), api.Partner{Peer: m.Name, ID: m.ID.String(), User: grant.GetUser()}, nil
}

// tickets are the receipts streams whose files stream has yet to speak.
type tickets struct {
	mu   sync.Mutex
	open map[ticket]*halfTransfer
}

type ticket struct {
	peer identity.ID
	text string
}

type halfTransfer struct {
	receipts *mux.Stream
	done     chan struct{} // closed by whoever redeems the ticket
}

func (t *tickets) issue(key ticket, half *halfTransfer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[ticket]*halfTransfer{}
	}
	t.open[key] = half
}

// redeem returns nil if the ticket is unknown or spent.
func (t *tickets) redeem(key ticket) *halfTransfer {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.open, key)
	return t.open[key]
}

func (n *Node) serveReceipts(s *mux.Stream) {
	if !n.guard.admit(s, policy.Files()) {
		return
	}
	key, half := ticket{s.Peer(), rand.Text()}, &halfTransfer{s, make(chan struct{})}
	n.tickets.issue(key, half)
	_ = sendGreeting(s, &pb.StreamGrant{Ticket: []byte(key.text)}) // a failure ends the context
	select {
	case <-half.done:
	case <-s.Context().Done():
	case <-time.After(greetingTimeout):
	}
	if n.tickets.redeem(key) == nil {
		<-half.done
	}
}

func (n *Node) serveFiles(s *mux.Stream) {
	var req pb.StreamRequest
	if !n.guard.admit(s, policy.Files()) || readGreeting(n.tasks.ctx, s, &req) != nil {
		return
	}
	half := n.tickets.redeem(ticket{s.Peer(), string(req.GetTicket())})
	if half == nil {
		s.Abort(mux.CodeProtocol, "")
		return
	}
	defer close(half.done)
	r := n.line.take(s.Peer(), req.GetUser())
	if r == nil {
		half.receipts.Abort(codeNoReceiver, "nobody is running `tunneld receive`")
		return
	}
	_ = sendGreeting(half.receipts, &pb.StreamGrant{User: r.Name}) // the receiver meets the same failure
	r.transfer <- n.peerConn(s, half.receipts)
	// The stream's own context is no guide: it may end with data left to read.
	select {
	case <-r.left:
	case <-n.tasks.ctx.Done():
	}
}
