package rendezvous

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A follower is the node's side of one registration.
type follower struct {
	*Client
	line       *line
	offered    *roster.Roster
	private    []netip.AddrPort
	serverHead roster.Head // as last heard, or zero
	registered bool
	gap        <-chan time.Time // set when an update did not apply
	gapDue     time.Time
}

// follow registers, and acts on replies until the registration ends.
func (f *follower) follow(ctx context.Context) error {
	f.offered, f.private = f.config.Roster(), f.Client.private()
	var upload *pb.NodeNote_Upload
	if f.offered != nil && !f.serverHead.IsZero() && !f.serverHead.Covers(f.offered.Head()) {
		upload = f.uploadSince(f.serverHead) // unasked, which saves a round trip
	}
	err := f.followNotes(ctx, upload)
	for errors.Is(err, errWanted) {
		err = f.followNotes(ctx, f.uploadSince(f.serverHead))
	}
	if !errors.Is(err, errTooLarge) {
		return err
	}
	f.replyWait.begin()
	*f = follower{Client: f.Client, line: f.line, offered: f.config.Roster(), private: f.Client.private()}
	return f.followStream(ctx)
}

func (f *follower) uploadSince(since roster.Head) *pb.NodeNote_Upload {
	head, _ := since.MarshalBinary()
	return &pb.NodeNote_Upload{Since: head, Update: f.offered.Since(since)}
}

// followNotes returns errWanted if the server asks for what the node has beyond serverHead.
func (f *follower) followNotes(ctx context.Context, upload *pb.NodeNote_Upload) error {
	x, err := f.line.notes.begin(&pb.NodeNote{Request: f.request(), Upload: upload})
	if err != nil {
		return err
	}
	defer x.close()
	return f.heed(ctx, x.replies, func() error { return errWanted }, nil)
}

func (f *follower) followStream(ctx context.Context) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	x, err := f.line.begin(ctx, f.request())
	if err != nil {
		return err
	}
	replies := make(chan []news)
	reading.Go(func() { readNews(ctx, x, replies) })
	var review <-chan time.Time
	if f.line.notes != nil {
		review = time.Tick(idleConnection)
	}
	return f.heed(ctx, replies, func() error { return f.upload(x) }, review)
}

// heed acts on replies. At each review it ends a registration that notes could keep.
func (f *follower) heed(ctx context.Context, replies <-chan []news, upload func() error, review <-chan time.Time) error {
	overdue := time.After(uploadTimeout)
	var published <-chan struct{} // heeded once registered
	for {
		select {
		case all := <-replies:
			for _, n := range all {
				if err := f.handle(n, upload); err != nil {
					return err
				}
			}
			if f.registered {
				overdue, published = nil, f.published
			}
		case <-published:
			if f.outdated() {
				return errOutdated
			}
		case <-review:
			if f.registered && f.even() && fits(&pb.NodeNote{Request: f.request()}) {
				return errOutdated
			}
		case <-f.gap:
			return errOutdated
		case <-overdue:
			return ErrNotRegistered
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func readNews(ctx context.Context, x exchange, out chan<- []news) {
	for {
		n := readReply(x, maxRequest)
		select {
		case out <- []news{n}:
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

func (f *follower) handle(n news, upload func() error) (err error) {
	if n.err != nil {
		return n.err
	}
	switch kind := n.reply.Kind.(type) {
	case *pb.RendezvousReply_Refusal:
		f.noteLevel(kind.Refusal.GetLevel())
		return Refusal(kind.Refusal.GetCode())
	case *pb.RendezvousReply_Wanted:
		if f.serverHead, err = decodeHead(kind.Wanted.GetSince()); err != nil || f.offered == nil {
			return errors.Join(errBadRequest, err)
		}
		return upload()
	case *pb.RendezvousReply_Roster:
		f.apply(n.update)
		f.serverHead, err = decodeHead(kind.Roster.GetHead())
	case *pb.RendezvousReply_SessionInfo:
		f.registered = true
		f.noteLevel(kind.SessionInfo.GetLevel())
		f.replyWait.end()
		f.set(state{line: f.line, cloned: kind.SessionInfo.GetCloned(), admins: decodeAdmins(kind.SessionInfo.GetAdmins())})
		f.serverHead, err = decodeHead(kind.SessionInfo.GetHead())
	}
	return err
}

// upload sends the roster as it was offered. If it has changed since, Publish
// follows.
func (f *follower) upload(x exchange) error {
	_ = x.SetWriteDeadline(time.Now().Add(uploadTimeout))
	update := f.offered.Since(f.serverHead)
	return writeRoster(x, parcelOf(f.offered, update), update)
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

// even reports whether neither end has anything for the other.
func (f *follower) even() bool {
	current := f.config.Roster()
	return current == nil || current.Head().Equal(f.serverHead)
}

func decodeAdmins(list [][]byte) (ids []identity.ID) {
	for _, b := range list[:min(len(list), roster.MaxAdmins)] {
		if id, err := identity.IDFromBytes(b); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
