package rendezvous

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

// idleConnection is how long QUIC is kept after its last use.
const idleConnection = 5 * time.Second

// A line is a Client's ways to its server over one binding: notes, if the server
// takes them, and a QUIC connection while one is needed.
type line struct {
	client   *Client
	ctx      context.Context
	notes    *noteLine     // or nil
	dialling chan struct{} // a semaphore

	mu    sync.Mutex
	conn  *quic.Conn // or nil
	users int
	idle  *time.Timer
}

func (c *Client) newLine(ctx context.Context, binding wire.Binding) *line {
	l := &line{client: c, ctx: ctx, dialling: make(chan struct{}, 1)}
	if binding.Features&wire.FeatureNotes != 0 {
		if key, err := c.helloKey(); err == nil {
			l.notes = newNoteLine(key, binding.Number, c.transmit)
		}
	}
	c.notes.Store(l.notes)
	return l
}

// connect returns the connection, which it dials if need be. The connection is
// kept at least until ctx ends.
func (l *line) connect(ctx context.Context) (*quic.Conn, error) {
	select {
	case l.dialling <- struct{}{}:
		defer func() { <-l.dialling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	l.mu.Lock()
	conn := l.conn
	l.users++
	l.mu.Unlock()
	context.AfterFunc(ctx, l.release)
	if conn != nil && conn.Context().Err() == nil {
		return conn, nil
	}
	c := l.client
	conn, err := c.transport.Dial(ctx, virtualAddr(0), c.config.Key.TLS(c.checkServer, alpn), quicConfig(-1, 2<<20))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	return conn, err
}

func (l *line) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users--; l.users > 0 || l.ctx.Err() != nil {
		return
	}
	if l.idle != nil {
		l.idle.Stop()
	}
	l.idle = time.AfterFunc(idleConnection, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users == 0 {
			l.closeConn(codeClosed)
		}
	})
}

// closeConn needs l.mu.
func (l *line) closeConn(code quic.ApplicationErrorCode) {
	if l.conn != nil {
		_ = l.conn.CloseWithError(code, "")
		l.conn = nil
	}
}

// hangUp closes the connection, with a goodbye if the Client's life has ended and no note will say so.
func (l *line) hangUp(life context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.notes != nil {
		l.closeConn(codeClosed)
	} else {
		l.closeConn(closeCode(life))
	}
}

// begin sends a request on a new stream, which lives until ctx ends.
func (l *line) begin(ctx context.Context, request *pb.RendezvousRequest) (exchange, error) {
	conn, err := l.connect(ctx)
	if err != nil {
		return exchange{}, err
	}
	stream, err := conn.OpenStreamSync(ctx)
	if err != nil {
		return exchange{}, err
	}
	x := exchange{stream, conn}
	context.AfterFunc(ctx, x.abort)
	return x, writeMessage(x, request)
}

// ask makes a request that has one reply.
func (l *line) ask(ctx context.Context, request *pb.RendezvousRequest) news {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	if n := l.askByNote(ctx, request); !errors.Is(n.err, errTooLarge) {
		return n
	}
	x, err := l.begin(ctx, request)
	if err != nil {
		return news{err: err}
	}
	return readReply(x, maxReply)
}

func (l *line) askByNote(ctx context.Context, request *pb.RendezvousRequest) news {
	x, err := l.notes.begin(&pb.NodeNote{Request: request})
	if err != nil {
		return news{err: err}
	}
	defer x.close()
	for {
		select {
		case all := <-x.replies:
			if len(all) > 0 {
				return all[0]
			}
		case <-ctx.Done():
			return news{err: ctx.Err()}
		}
	}
}
