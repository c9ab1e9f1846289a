package rendezvous

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
)

const (
	firstRetry   = 200 * time.Millisecond
	slowestRetry = registerGrace / 2 // soon enough to keep the binding
	lastingRetry = time.Minute
	// redialSpread scatters the handshakes of nodes that a restarted server binds together.
	redialSpread = 250 * time.Millisecond
	// After a goodbye, nodes return at about the pace at which a server can take them.
	scatterPerNote      = time.Millisecond
	scatterPerHandshake = 5 * time.Millisecond
)

var (
	errWrongServer = errors.New("the rendezvous does not hold the key that its locator names")
	errWanted      = errors.New("the rendezvous wants the roster")
	errOutdated    = errors.New("the registration is out of date")
)

// A backoff doubles its waits, and draws each from the upper half of its range.
type backoff struct{ limit time.Duration }

func (b *backoff) after(err error) time.Duration {
	b.limit = min(max(2*b.limit, firstRetry), slowestRetry)
	if refusal, ok := errors.AsType[Refusal](err); ok && refusal.lasting() {
		b.limit = lastingRetry
	}
	return b.limit/2 + rand.N(b.limit/2)
}

// plain returns what a user should read for err: never a server's own text.
func plain(err error) error {
	if refusal, ok := errors.AsType[Refusal](err); ok {
		return refusal
	}
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode == quic.ConnectionRefused {
		return errBusy
	}
	if errors.Is(err, errWrongServer) {
		return errWrongServer
	}
	return ErrNotRegistered
}

func (c *Client) run(ctx context.Context) {
	defer close(c.done)
	defer c.set(state{err: net.ErrClosed})
	for first := true; ctx.Err() == nil; first = false {
		bound, err := c.config.Carrier.Await(ctx)
		if err != nil {
			task.Sleep(ctx, slowestRetry)
			continue
		}
		if !first && wire.BindingOf(bound).Features&wire.FeatureNotes == 0 {
			task.Sleep(ctx, rand.N(redialSpread))
		}
		for ctx.Err() == nil && bound.Err() == nil {
			c.hold(ctx, bound)
		}
	}
	if notes := c.notes.Load(); notes != nil {
		notes.sayGoodbye()
	}
}

// hold keeps the node registered until its binding ends or an attempt stalls.
func (c *Client) hold(client, bound context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(client)
	defer cancel()
	defer context.AfterFunc(bound, cancel)()
	c.replyWait.begin()
	watching.Go(func() {
		c.awaitStall(ctx)
		cancel()
	})
	l := c.newLine(ctx, wire.BindingOf(bound))
	defer l.hangUp(client)
	var retry backoff
	for {
		err := c.converse(ctx, l, &retry)
		l.hangUp(client)
		c.fail(err)
		if !task.Sleep(ctx, retry.after(err)) || saidGoodbye(err) && !c.awaitSuccessor(ctx, l) {
			return
		}
	}
}

// awaitSuccessor follows a server's goodbye, and reports whether ctx still lives.
// The binding went with the server, so a registration must wait for the next. Every
// member was told in the same moment, so they scatter before they ask for one.
func (c *Client) awaitSuccessor(ctx context.Context, l *line) bool {
	scatter := scatterPerHandshake
	if l.notes != nil {
		scatter = scatterPerNote
	}
	if r := c.config.Roster(); r != nil && !task.Sleep(ctx, rand.N(time.Duration(r.Len())*scatter)) {
		return false
	}
	c.config.Carrier.Recheck()
	return task.Sleep(ctx, lastingRetry)
}

func (c *Client) checkServer(id identity.ID) error {
	if id != c.config.Server.ID {
		return errWrongServer
	}
	return nil
}

func (c *Client) fail(err error) {
	c.config.Log.Debug("not registered with the rendezvous", "err", err)
	c.set(state{err: plain(err)})
}

// converse registers whenever there is cause, until that fails or is refused for long.
func (c *Client) converse(ctx context.Context, l *line, retry *backoff) error {
	var serverHead roster.Head
	for {
		f := follower{Client: c, line: l, serverHead: serverHead}
		c.replyWait.begin()
		err := f.follow(ctx)
		if serverHead = f.serverHead; !timedOut(err) {
			c.replyWait.end()
		}
		refusal, refused := errors.AsType[Refusal](err)
		switch {
		case errors.Is(err, errOutdated):
			*retry = backoff{}
			continue
		case !refused && f.registered:
			*retry = backoff{}
			return err
		case !refused, refusal.lasting():
			return err
		}
		c.fail(err)
		select {
		case <-time.After(retry.after(err)):
		case <-c.published:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return err
		}
	}
}

func (c *Client) private() []netip.AddrPort {
	if c.config.Private == nil {
		return nil
	}
	return c.config.Private()
}
