package mux

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/internal/base/task"
	"tunneld/internal/wire/pb"
)

const (
	// idleTimeout closes a link that has no stream but the Connection.
	idleTimeout = 2 * time.Minute
	// keepAlive is the time between probes, and silenceTimeout how long a link
	// outlives the last packet from its peer.
	keepAlive      = 25 * time.Second
	silenceTimeout = 80 * time.Second
)

// A link is one QUIC connection to a peer. It serves streams once it is chosen.
type link struct {
	mux    *Mux
	peer   *peer
	conn   *quic.Conn
	ctx    context.Context
	end    context.CancelCauseFunc // does not block; run tells the peer
	chosen chan struct{}           // closed when this end has chosen the link
	agreed atomic.Bool             // the other end has chosen it
	growth growth

	probe   task.Signal
	probing atomic.Bool // a probe is being handed to QUIC
	echoed  task.Signal // the peer has answered one
	opened  task.Signal // there is a new stream
	revive  task.Signal // a path to the peer has begun to work

	mu      sync.Mutex
	streams map[quic.StreamID]*Stream
	users   int       // what keeps the link from being idle
	idleAt  time.Time // when it closes, if there are no users
}

func newLink(ctx context.Context, m *Mux, p *peer, conn *quic.Conn) *link {
	l := &link{
		mux: m, peer: p, conn: conn,
		chosen:  make(chan struct{}),
		growth:  growth{taken: make(map[quic.StreamID]int64)},
		probe:   task.NewSignal(),
		echoed:  task.NewSignal(),
		opened:  task.NewSignal(),
		revive:  task.NewSignal(),
		streams: make(map[quic.StreamID]*Stream),
		idleAt:  time.Now().Add(idleTimeout),
	}
	l.ctx, l.end = context.WithCancelCause(ctx)
	return l
}

// run lasts as long as the link.
func (l *link) run(replaces *link) {
	if l.mux.arbitrates(l.peer.id) {
		l.adopt(replaces)
	}
	l.mux.tasks.Go(l.acceptProbes)
	l.mux.tasks.Go(l.acceptNotices)
	l.mux.tasks.Go(l.acceptStreams)
	l.end(l.watch())

	cause := context.Cause(l.ctx)
	why, _ := errors.AsType[ending](cause) // endShutdown if it is anything else
	_ = l.conn.CloseWithError(quic.ApplicationErrorCode(why), "")
	l.mux.forget(l)
	l.mux.cfg.Log.Debug("link ended", "peer", l.peer.id.Short(), "reason", linkLost(cause))
}

// watch keeps the link alive until there is a reason to end it.
func (l *link) watch() error {
	ticker := time.NewTicker(keepAlive)
	defer ticker.Stop()
	agreement := time.After(handshakeTimeout)
	stalls := stallWatch{link: l}
	for {
		select {
		case <-l.ctx.Done():
			return nil
		case <-l.conn.Context().Done():
			return context.Cause(l.conn.Context())
		case <-agreement:
			if !l.agreed.Load() {
				return endReset
			}
		case <-ticker.C:
			if l.idle() {
				return endIdle
			}
			l.sendProbe(probeKeepAlive)
		case <-l.probe:
			l.sendProbe(probeKeepAlive)
		case <-l.opened:
			stalls.suspect()
		case <-l.peer.unanswered.began:
			stalls.suspect()
		case <-l.revive:
			stalls.begin()
		case <-l.echoed:
			stalls.echoed()
		case <-stalls.next:
			if !stalls.step() {
				return endReplaced // waiting calls to Open dial again
			}
		}
	}
}

func (l *link) probeSoon() { l.probe.Notify() }

func (l *link) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.users == 0 && !time.Now().Before(l.idleAt)
}

// use changes the number of users by n, and keeps the link for at least linger.
func (l *link) use(n int, linger time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users += n
	if until := time.Now().Add(linger); until.After(l.idleAt) {
		l.idleAt = until
	}
}

func (l *link) adopt(replaces *link) {
	if l.mux.choose(l, replaces) {
		l.notify(&pb.LinkNotice{Chosen: true})
	}
}

func (l *link) awaitChoice(ctx context.Context) error {
	select {
	case <-l.chosen:
		return nil
	case <-l.ctx.Done():
		return linkLost(context.Cause(l.ctx))
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lost ends the link, whose connection failed with err, and says why it ended.
func (l *link) lost(err error) error {
	l.end(err)
	return linkLost(context.Cause(l.ctx))
}

// notify sends a notice, unless too many are under way.
func (l *link) notify(notice *pb.LinkNotice) bool {
	q, err := l.conn.OpenUniStream()
	if err != nil {
		return false
	}
	if err := q.TryWriteAll(marshalFrame(notice)); err != nil {
		q.CancelWrite(quic.StreamErrorCode(CodeFailed))
		return false
	}
	return q.Close() == nil
}

func (l *link) acceptNotices() {
	for {
		q, err := l.conn.AcceptUniStream(l.ctx)
		if err != nil {
			return
		}
		var notice pb.LinkNotice
		_ = q.SetReadDeadline(time.Now().Add(headerTimeout))
		if readFrame(q, &notice) == nil {
			l.heed(&notice)
		}
		q.CancelRead(quic.StreamErrorCode(CodeClosed))
		q.ReleaseStreamCredit()
	}
}

func (l *link) heed(notice *pb.LinkNotice) {
	if notice.GetChosen() && !l.agreed.Swap(true) && !l.mux.arbitrates(l.peer.id) {
		l.adopt(nil)
	}
	if abort := notice.GetAbort(); abort != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if s := l.streams[quic.StreamID(abort.GetStream())]; s != nil {
			s.explain(sanitize(abort.GetText()))
		}
	}
}

func (l *link) acceptStreams() {
	if l.awaitChoice(l.ctx) != nil {
		return
	}
	for {
		q, err := l.conn.AcceptStream(l.ctx)
		if err != nil {
			return
		}
		l.mux.tasks.Go(func() {
			defer q.ReleaseStreamCredit() // so MaxStreams bounds handlers too
			l.serve(q)
		})
	}
}
