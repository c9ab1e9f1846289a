package relays

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	askTimeout = 3 * time.Second
	maxMessage = 16 << 10
)

// On a relay stream a full admin sends the head of its roster. Once the member has that
// roster, it answers with the addresses at which it is open to the internet.
var header = mux.Header{Kind: mux.Duplex, Method: "relay", Version: 1}

// ask returns once a member acts on this node's roster, with the answer.
func (s *Service) ask(ctx context.Context, id identity.ID) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if id == s.Roster.Self() {
		return s.openAddrs(ctx), nil
	}
	stream, err := s.Transport.Mux.Open(ctx, id, header)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	head, _ := s.Roster.Current().Head().MarshalBinary() // cannot fail
	if err := stream.Send(head); err != nil {
		return nil, err
	}
	answer, err := stream.NextWithin(maxMessage)
	if err != nil {
		return nil, err
	}
	in := new(pb.RosterRelay)
	if err := proto.Unmarshal(answer, in); err != nil {
		return nil, err
	}
	relay, err := roster.DecodeRelay(in)
	if err != nil {
		return nil, err
	}
	return public(relay.Addrs), nil
}

func (s *Service) serve(stream *mux.Stream) {
	ctx, cancel := context.WithTimeout(stream.Context(), askTimeout)
	defer cancel()
	_ = stream.SetDeadline(time.Now().Add(askTimeout)) // fails only on a dead stream
	question, err := stream.NextWithin(maxMessage)
	if err != nil {
		return
	}
	head, err := roster.ParseHead(question)
	if err != nil || !ledger.Await(ctx, s.Roster, func(r *roster.Roster) bool { return r.Head().Covers(head) }) {
		return
	}
	if s.Roster.Current().Role(stream.Peer()) != roster.RoleFull {
		stream.Abort(mux.CodeDenied, "only full admins name relays")
		return
	}
	answer, _ := proto.Marshal((&roster.Relay{Addrs: best(s.openAddrs(ctx))}).Encode()) // cannot fail
	_ = stream.Send(answer)                                                             // the admin sees that it has failed
}
