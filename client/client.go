// Package client controls a running tunneld daemon through its local API, as the
// command line does. docs/api.md says who may make each call.
//
//	status, err := client.Client{}.Status(ctx)
package client

import (
	"cmp"
	"context"
	"os"

	"tunneld/internal/api"
)

// DefaultSocket is where the machine's main daemon listens.
const DefaultSocket = api.DefaultSocket

// A Client calls one daemon. It keeps no connection between calls, and is safe
// for concurrent use. Cancelling a call's context cancels the daemon's work on it.
type Client struct {
	// Socket is the path of the daemon's socket. If it is empty, that is
	// $TUNNELD_SOCKET, or else [DefaultSocket].
	Socket string
}

// CodeOf returns the code of the [Error] in err, [CodeFailed] if it holds none, and
// "" if err is nil.
func CodeOf(err error) Code { return api.CodeOf(err) }

func (c Client) daemon() api.Client {
	return api.Client{Socket: cmp.Or(c.Socket, os.Getenv("TUNNELD_SOCKET"), DefaultSocket)}
}

func call[Req, Resp any](ctx context.Context, c Client, route api.Route[Req, Resp], req Req) (Resp, error) {
	resp, err := route.Call(ctx, c.daemon(), req)
	return resp, explain(ctx, err)
}

// explain keeps the daemon from being blamed for the end of the caller's context.
func explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), err)
}
