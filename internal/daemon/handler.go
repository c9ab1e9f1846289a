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

// change makes h wait until no other change is under way, and tells its caller whether it changed anything.
func change[Req, Resp any](d *daemon, h handler[Req, Resp]) handler[Req, Resp] {
	return func(ctx context.Context, req Req) (resp Resp, err error) {
		if !d.takeTurn(ctx) {
			return resp, errors.New("the daemon is busy with another change; try again")
		}
		defer d.endTurn()
		before := d.snapshot()
		resp, err = h(ctx, req)
		api.NoteChange(ctx, d.snapshot() != before)
		return resp, err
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
		return resp, d.whyDown(now)
	}
}

// whyDown explains a phase that has no node.
func (d *daemon) whyDown(now phase) error {
	if now.trouble != nil {
		return fmt.Errorf("the tunnel is down: %w", now.trouble)
	}
	_, _, err := d.membership()
	if err != nil {
		return err
	}
	return cmp.Or(d.superseded(), errDown)
}

// asCaller returns n's Authority, such that the log names the user who made the request.
func asCaller(ctx context.Context, n *node.Node) *authority.Authority {
	return n.Authority.As(api.CallingUser(ctx))
}
