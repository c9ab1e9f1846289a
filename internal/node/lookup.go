package node

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"tunneld/identity"
	"tunneld/internal/dns"
	"tunneld/mux"
)

// maxLookups keeps one member to half of the queries that may wait at an exit node.
const maxLookups = 128

// A lookup stream carries one DNS query to an exit node and the reply back. Each
// side ends its message by closing its half.
var lookupHeader = mux.Header{Kind: mux.Duplex, Method: "dns", Version: 1}

func (n *Node) askExit(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	exit, _ := n.ledger.current().Member(n.exit.current())
	if !exit.Routes().Exit {
		return nil, errors.New("the exit node is no longer approved")
	}
	stream, err := n.transport.mux.Open(ctx, exit.ID, lookupHeader)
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

func (n *Node) serveLookup(stream *mux.Stream) {
	if !n.isExitFor(stream.Peer()) {
		stream.Abort(mux.CodeDenied, "this member is not an exit node that you may use")
		return
	}
	if !n.names.lookups.Take(stream.Peer(), maxLookups) {
		stream.Abort(mux.CodeFailed, "too many of this machine's queries are waiting")
		return
	}
	defer n.names.lookups.Give(stream.Peer())
	_ = stream.SetDeadline(time.Now().Add(2 * dns.Timeout)) // fails only with the stream
	if query, err := readLookup(stream); err == nil {
		_ = writeLookup(stream, dns.Respond(n.tasks.ctx, query, n.names.forward)) // the asker has left
	}
}

func (n *Node) isExitFor(peer identity.ID) bool {
	return n.served(n.ledger.current()).Exit && n.guard.filter.Rules().AllowsInternet(peer)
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
