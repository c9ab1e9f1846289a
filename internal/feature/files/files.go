// Package files connects a user who sends files to one who waits for them.
// Package transfer has what the two then say.
package files

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
	"tunneld/policy"
)

// A transfer is two one-way streams, both opened by the sender. "receipts" comes
// first, and brings the ticket that joins "files" to it.
var (
	receiptsHeader = mux.Header{Kind: mux.Source, Method: "receipts", Version: 1}
	filesHeader    = mux.Header{Kind: mux.Sink, Method: "files", Version: 1}
)

// A Service is a node's end of transfers.
type Service struct {
	*stream.Streams
	Guard access.Admitter

	tickets tickets
	line    line
}

// Start serves transfers to those who wait for them.
func Start(streams *stream.Streams, guard access.Admitter) *Service {
	f := &Service{Streams: streams, Guard: guard}
	f.Mux.Handle(receiptsHeader, f.serveReceipts)
	f.Mux.Handle(filesHeader, f.serveFiles)
	return f
}

// Send connects to a waiting Receive at a member. It does not wait for one.
func (f *Service) Send(ctx context.Context, req api.SendRequest) (_ *stream.Conn, _ api.Partner, err error) {
	m, err := status.FindPeer(f.Roster, req.Peer)
	if err != nil {
		return nil, api.Partner{}, err
	}
	var opened []*mux.Stream
	defer func() {
		if err = f.Explain(m.Name, err); err != nil {
			for _, s := range opened {
				s.Abort(mux.CodeClosed, "")
			}
		}
	}()
	receipts, err := f.Open(ctx, m.ID, receiptsHeader)
	if err != nil {
		f.NoteDenial(err, m, policy.Files())
		return nil, api.Partner{}, err
	}
	opened = append(opened, receipts)
	files, err := f.OpenFor(ctx, m, filesHeader, policy.Files())
	if err != nil {
		return nil, api.Partner{}, err
	}
	opened = append(opened, files)
	var grant pb.StreamGrant
	if err := stream.ReadGreeting(ctx, receipts, &grant); err != nil {
		return nil, api.Partner{}, err
	}
	if err := stream.SendGreeting(files, &pb.StreamRequest{Ticket: grant.GetTicket(), User: req.User}); err != nil {
		return nil, api.Partner{}, err
	}
	if err := stream.ReadGreeting(ctx, receipts, &grant); err != nil {
		return nil, api.Partner{}, err
	}
	return f.Conn(receipts, files, 0), api.Partner{Peer: m.Name, ID: m.ID.String(), User: grant.GetUser()}, nil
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

func (f *Service) serveReceipts(s *mux.Stream) {
	if !f.Guard.Admit(s, policy.Files()) {
		return
	}
	key, half := ticket{s.Peer(), rand.Text()}, &halfTransfer{s, make(chan struct{})}
	f.tickets.issue(key, half)
	_ = stream.SendGreeting(s, &pb.StreamGrant{Ticket: []byte(key.text)}) // a failure ends the context
	select {
	case <-half.done:
	case <-s.Context().Done():
	case <-time.After(stream.GreetingTimeout):
	}
	if f.tickets.redeem(key) == nil {
		<-half.done
	}
}

func (f *Service) serveFiles(s *mux.Stream) {
	var req pb.StreamRequest
	if !f.Guard.Admit(s, policy.Files()) || stream.ReadGreeting(f.Tasks.Context(), s, &req) != nil {
		return
	}
	half := f.tickets.redeem(ticket{s.Peer(), string(req.GetTicket())})
	if half == nil {
		s.Abort(mux.CodeProtocol, "")
		return
	}
	defer close(half.done)
	r := f.line.take(s.Peer(), req.GetUser())
	if r == nil {
		half.receipts.Abort(stream.CodeNoReceiver, "nobody is running `tunneld receive`")
		return
	}
	_ = stream.SendGreeting(half.receipts, &pb.StreamGrant{User: r.Name}) // the receiver meets the same failure
	r.transfer <- f.Conn(s, half.receipts, 0)
	// The stream's own context is no guide: it may end with data left to read.
	select {
	case <-r.left:
	case <-f.Tasks.Context().Done():
	}
}
