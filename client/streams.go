package client

import (
	"context"
	"net"

	"tunneld/internal/api"
	"tunneld/internal/base/datagram"
)

// A Conn is a stream through the daemon to a peer. Read returns [io.EOF] once the
// peer has sent everything, and an [Error] if the stream was cut short. A Write that
// its deadline interrupts halfway makes later ones fail.
//
// To finish, call CloseWrite, read to the end, and Close. Close alone aborts, and
// the peer may miss what was written last.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Dial connects to a TCP port of a member. The context bounds only the opening.
func (c Client) Dial(ctx context.Context, req DialRequest) (Conn, error) {
	conn, _, err := open(ctx, c, api.Dial, req)
	return conn, err
}

// DialUDP opens a flow to a UDP port of a member. Each Read and Write moves one datagram.
// After two minutes of silence Read returns [io.EOF].
func (c Client) DialUDP(ctx context.Context, req DialRequest) (net.Conn, error) {
	conn, _, err := open(ctx, c, api.DialUDP, req)
	if err != nil {
		return nil, err
	}
	return datagram.Framed{Conn: conn}, nil
}

// Send opens a transfer to a peer that waits in Receive. `tunneld receive` expects
// the messages that docs/api.md describes.
func (c Client) Send(ctx context.Context, req SendRequest) (Conn, Partner, error) {
	return open(ctx, c, api.Send, req)
}

// Receive waits for a peer's Send, until ctx ends.
func (c Client) Receive(ctx context.Context, req ReceiveRequest) (Conn, Partner, error) {
	return open(ctx, c, api.Receive, req)
}

func open[Req, Resp any](ctx context.Context, c Client, route api.StreamRoute[Req, Resp], req Req) (Conn, Resp, error) {
	stream, resp, err := route.Open(ctx, c.daemon(), req)
	if err != nil {
		return nil, resp, explain(ctx, err)
	}
	return stream, resp, nil
}
