package rendezvous

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

const (
	firstRetry   = 200 * time.Millisecond
	slowestRetry = registerGrace / 2 // soon enough to keep the binding
	lastingRetry = time.Minute
	// redialSpread scatters the nodes that a restarted server binds together.
	redialSpread     = 250 * time.Millisecond
	scatterPerMember = 5 * time.Millisecond
)

var (
	errWrongServer = errors.New("the rendezvous does not hold the key that its locator names")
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
	for {
		bound, err := c.config.Carrier.Await(ctx)
		if err != nil {
			if !task.Sleep(ctx, slowestRetry) {
				return
			}
			continue
		}
		for ctx.Err() == nil && bound.Err() == nil {
			c.hold(ctx, bound)
		}
		if !task.Sleep(ctx, rand.N(redialSpread)) {
			return
		}
	}
}

// hold keeps a connection until its binding ends or it stalls.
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
	var retry backoff
	for {
		c.replyWait.begin()
		conn, err := c.transport.Dial(ctx, virtualAddr(0), c.config.Key.TLS(c.checkServer, alpn), quicConfig(-1, 2<<20))
		if err == nil {
			err = c.converse(ctx, conn, &retry)
			_ = conn.CloseWithError(closeCode(client), "")
		}
		if !timedOut(err) {
			c.replyWait.end()
		}
		c.fail(err)
		if !task.Sleep(ctx, retry.after(err)) || saidGoodbye(err) && !c.awaitSuccessor(ctx) {
			return
		}
	}
}

// awaitSuccessor follows a server's goodbye, and reports whether ctx still lives.
// The binding went with the server, so a handshake must wait for the next. Every
// member was told in the same moment, so they scatter before they ask for one.
func (c *Client) awaitSuccessor(ctx context.Context) bool {
	if r := c.config.Roster(); r != nil && !task.Sleep(ctx, rand.N(time.Duration(r.Len())*scatterPerMember)) {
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

// converse registers on conn whenever there is cause, until conn is of no use.
func (c *Client) converse(ctx context.Context, conn *quic.Conn, retry *backoff) error {
	for {
		f := follower{Client: c, conn: conn, offered: c.config.Roster(), private: c.private()}
		c.replyWait.begin()
		err := f.follow(ctx)
		c.replyWait.end()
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

// A follower is the node's side of one registration.
type follower struct {
	*Client
	conn       *quic.Conn
	offered    *roster.Roster
	private    []netip.AddrPort
	serverHead roster.Head
	registered bool
	gap        <-chan time.Time // set when an update did not apply
	gapDue     time.Time
}

// news is a reply, with the update that it announced.
type news struct {
	reply  *pb.RendezvousReply
	update roster.Update
	err    error
}

// follow registers, and acts on replies until the registration ends.
func (f *follower) follow(ctx context.Context) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	overdue := time.AfterFunc(uploadTimeout, cancel)
	defer overdue.Stop()

	x, err := begin(ctx, f.conn, f.request())
	if err != nil {
		return err
	}
	replies := make(chan news)
	reading.Go(func() { readNews(ctx, x, replies) })
	var published <-chan struct{} // heeded once registered
	for {
		select {
		case n := <-replies:
			if err := f.handle(x, n); err != nil {
				return err
			}
			if f.registered {
				overdue.Stop()
				published = f.published
			}
		case <-published:
			if f.outdated() {
				return errOutdated
			}
		case <-f.gap:
			return errOutdated
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func readNews(ctx context.Context, x exchange, out chan<- news) {
	for {
		n := news{reply: new(pb.RendezvousReply)}
		n.err = readMessage(x, n.reply, maxRequest)
		if parcel := n.reply.GetRoster(); n.err == nil && parcel != nil {
			n.update, n.err = readSized(x, parcel.Size, maxUpdate)
		}
		select {
		case out <- n:
		case <-ctx.Done():
			return
		}
		if n.err != nil {
			return
		}
	}
}

func (f *follower) request() *pb.RendezvousRequest {
	config := &f.config
	r := &pb.Registration{Session: config.Session[:], Grant: config.Server.Grant, Head: encodeHead(f.offered), Level: uint32(roster.MaxLevel)}
	if f.offered == nil {
		r.Pass = config.Pass
	} else {
		r.Private = encodeAddrs(f.private)
		// A joiner dialled with its invite's copy of the server, which has no grant.
		for _, server := range f.offered.Servers() {
			if len(config.Pass) > 0 && server.ID == config.Server.ID {
				r.Grant = server.Grant
			}
		}
	}
	if identity.SessionOf(config.Key.ID()) == config.Session {
		return &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_HostSession{HostSession: r}}
	}
	return &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: r}}
}

func (f *follower) handle(x exchange, n news) (err error) {
	if n.err != nil {
		return n.err
	}
	switch kind := n.reply.Kind.(type) {
	case *pb.RendezvousReply_Refusal:
		f.noteLevel(kind.Refusal.GetLevel())
		return Refusal(kind.Refusal.GetCode())
	case *pb.RendezvousReply_Wanted:
		return f.upload(x, kind.Wanted)
	case *pb.RendezvousReply_Roster:
		f.apply(n.update)
		f.serverHead, err = decodeHead(kind.Roster.GetHead())
	case *pb.RendezvousReply_SessionInfo:
		f.registered = true
		f.noteLevel(kind.SessionInfo.GetLevel())
		f.replyWait.end()
		f.set(state{conn: f.conn, cloned: kind.SessionInfo.GetCloned(), admins: decodeAdmins(kind.SessionInfo.GetAdmins())})
		f.serverHead, err = decodeHead(kind.SessionInfo.GetHead())
	}
	return err
}

// upload sends the roster as it was offered. If it has changed since, Publish
// follows.
func (f *follower) upload(x exchange, wanted *pb.RosterWanted) error {
	since, err := decodeHead(wanted.GetSince())
	if err != nil || f.offered == nil {
		return errors.Join(errBadRequest, err)
	}
	update := f.offered.Since(since)
	return x.sendRoster(parcelOf(f.offered, update), update)
}

// apply hands an update to the node. Later ones build on it, so after a failure
// the node registers again, with the head that it really has.
func (f *follower) apply(update roster.Update) {
	if f.offered == nil {
		return
	}
	if err := f.config.Apply(update); err != nil {
		f.config.Log.Debug("cannot apply the rendezvous's roster", "err", err)
		wait := lastingRetry // what came with the registration would only come again
		if f.registered {
			wait = firstRetry + rand.N(firstRetry)
		}
		if due := time.Now().Add(wait); f.gap == nil || due.Before(f.gapDue) {
			f.gap, f.gapDue = time.After(wait), due
		}
	}
}

// outdated reports whether the node has anything that the server lacks.
func (f *follower) outdated() bool {
	current := f.config.Roster()
	if current == nil {
		return false
	}
	return f.offered == nil ||
		current != f.offered && !f.serverHead.Covers(current.Head()) ||
		!slices.Equal(f.private, f.Client.private())
}

func decodeAdmins(list [][]byte) (ids []identity.ID) {
	for _, b := range list[:min(len(list), roster.MaxAdmins)] {
		if id, err := identity.IDFromBytes(b); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
