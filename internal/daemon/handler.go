package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
)

var (
	errNoSession = errors.New("this machine is in no session; host one with `tunneld up --host`, or join one with `tunneld up INVITE`")
	errDown      = errors.New("the tunnel is down; bring it up with `tunneld up`")
)

// A handler answers a route.
type handler[Req, Resp any] = func(context.Context, Req) (Resp, error)

// change makes h wait until no other change is under way.
func change[Req, Resp any](d *daemon, h handler[Req, Resp]) handler[Req, Resp] {
	return func(ctx context.Context, req Req) (resp Resp, err error) {
		if !d.takeTurn(ctx) {
			return resp, errors.New("the daemon is busy with another change; try again")
		}
		defer d.endTurn()
		return h(ctx, req)
	}
}

// takeTurn reports false, and holds no turn, if ctx ends first.
func (d *daemon) takeTurn(ctx context.Context) bool {
	select {
	case d.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if ctx.Err() != nil {
		d.endTurn()
		return false
	}
	d.turnBegan.Store(new(time.Now()))
	return true
}

func (d *daemon) endTurn() {
	d.turnBegan.Store(nil)
	<-d.turn
}

// withNode hands h the running node, or explains why there is none. Outside a
// change, the node may be closed while h uses it.
func withNode[Req, Resp any](d *daemon, h func(context.Context, *node.Node, Req) (Resp, error)) handler[Req, Resp] {
	return func(ctx context.Context, req Req) (resp Resp, err error) {
		now := d.current()
		if now.node != nil {
			return h(ctx, now.node, req)
		}
		if now.trouble != nil {
			return resp, fmt.Errorf("the tunnel is down: %w", now.trouble)
		}
		if _, _, err := d.membership(); err != nil {
			return resp, err
		}
		return resp, cmp.Or(d.superseded(), errDown)
	}
}

// asCaller returns n's Authority, such that the log names the user who made the request.
func asCaller(ctx context.Context, n *node.Node) *authority.Authority {
	return n.Authority.As(api.CallingUser(ctx))
}
