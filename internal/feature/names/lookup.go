package names

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"tunneld/internal/machine/dns"
	"tunneld/mux"
)

// maxLookups keeps one member to half of the queries that may wait at an exit node.
const maxLookups = 128

// A lookup stream carries one DNS query to an exit node and the reply back. Each
// side ends its message by closing its half.
var lookupHeader = mux.Header{Kind: mux.Duplex, Method: "dns", Version: 1}

func (s *Service) askExit(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	r := s.Roster.Current()
	exit, _ := r.Member(s.Exit.Get())
	if !r.Routes(exit).Exit {
		return nil, errors.New("the exit node is no longer approved")
	}
	stream, err := s.Mux.Open(ctx, exit.ID, lookupHeader)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	if err := writeLookup(stream, query); err != nil {
		return nil, err
	}
	return readLookup(stream)
}

func (s *Service) serveLookup(stream *mux.Stream) {
	if !s.IsExitFor(stream.Peer()) {
		stream.Abort(mux.CodeDenied, "this member is not an exit node that you may use")
		return
	}
	if !s.lookups.Take(stream.Peer(), maxLookups) {
		stream.Abort(mux.CodeFailed, "too many of this machine's queries are waiting")
		return
	}
	defer s.lookups.Give(stream.Peer())
	_ = stream.SetDeadline(time.Now().Add(2 * dns.Timeout)) // fails only with the stream
	if query, err := readLookup(stream); err == nil {
		_ = writeLookup(stream, dns.Respond(s.Tasks.Context(), query, s.answerAsExit)) // the asker has left
	}
}

// answerAsExit keeps this machine's way to an office's server to itself: the machine's
// resolver may follow a forward, and the policy may not let the asker.
func (s *Service) answerAsExit(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if s.Roster.Current().ForwardOf(dns.Name(query)) != "" {
		return nil, errDenied
	}
	return s.forward(ctx, query)
}

func writeLookup(stream *mux.Stream, message *dns.Msg) error {
	packed, err := message.Pack()
	if err != nil {
		return err
	}
	if _, err := stream.Write(packed); err != nil {
		return err
	}
	return stream.CloseWrite()
}

func readLookup(stream *mux.Stream) (*dns.Msg, error) {
	packed, err := io.ReadAll(io.LimitReader(stream, math.MaxUint16))
	if err != nil {
		return nil, err
	}
	message := new(dns.Msg)
	return message, message.Unpack(packed)
}
