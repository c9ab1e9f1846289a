package mux

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
)

const (
	resetPurpose identity.Purpose = "tunneld link reset v1"

	// connectionIDSize makes any packet with data in it longer than 42 bytes,
	// below which quic-go sends no stateless reset.
	connectionIDSize = 20

	// handshakeTimeout is how long a handshake may go unanswered.
	handshakeTimeout = 10 * time.Second
	maxHandshakes    = 256
	// A relay's stream that stalls may bring five abandoned dials at once. Late
	// answers to five of our own look to QUIC like as many more.
	maxPeerHandshakes = 16

	// MaxStreams bounds the streams that each end has open on a link.
	MaxStreams = 256
	maxNotices = 16
)

func quicConfig() *quic.Config {
	return &quic.Config{
		Versions:                       []quic.Version{quic.Version1},
		HandshakeIdleTimeout:           handshakeTimeout,
		MaxIdleTimeout:                 silenceTimeout,
		InitialPacketSize:              packetSize,
		DisablePathMTUDiscovery:        true,
		EnableDatagrams:                true,
		MaxIncomingStreams:             MaxStreams,
		MaxIncomingUniStreams:          maxNotices,
		RequireStreamCreditRelease:     true,
		InitialStreamReceiveWindow:     firstStreamWindow,
		MaxStreamReceiveWindow:         streamWindowLimit(),
		InitialConnectionReceiveWindow: linkWindow,
		MaxConnectionReceiveWindow:     linkWindow,
	}
}

// protocol is the ALPN name, which binds a link to the session.
func (m *Mux) protocol() string { return "tunneld/1/" + m.cfg.Session.String() }

// A dial is one attempt at a link, shared by all who wait for it.
type dial struct {
	began time.Time
	end   context.CancelCauseFunc
	done  chan struct{} // closed once link or err is set
	link  *link
	err   error
}

// Dial begins a link to the peer, unless there is one, so that an Open that follows
// has less to wait for. It does not block, and it is for Open to report a failure.
func (m *Mux) Dial(id identity.ID) {
	if id != m.self {
		_, _, _ = m.linkOrDial(id)
	}
}

// linkTo returns a link to the peer, dialling if there is none. The link may
// not have been chosen yet: a stream's header can travel meanwhile.
func (m *Mux) linkTo(ctx context.Context, id identity.ID) (*link, error) {
	l, d, err := m.linkOrDial(id)
	if d == nil {
		return l, err
	}
	select {
	case <-d.done:
		return d.link, d.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (m *Mux) linkOrDial(id identity.ID) (*link, *dial, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, err := m.remember(id)
	if err != nil {
		return nil, nil, err
	}
	if l := p.current(); l != nil {
		return l, nil, nil
	}
	if d := p.dial; d != nil && (d.link == nil || d.link.ctx.Err() == nil) {
		return nil, d, nil
	}
	ctx, end := context.WithCancelCause(m.ctx)
	d := &dial{began: time.Now(), end: end, done: make(chan struct{})}
	if err := m.spawn(func() { m.runDial(ctx, p, d) }); err != nil {
		end(err)
		return nil, nil, err
	}
	p.dial = d
	return nil, d, nil
}

// runDial dials, and then runs the link until it ends.
func (m *Mux) runDial(ctx context.Context, p *peer, d *dial) {
	defer d.end(nil)
	defer m.cfg.Network.Hold(p.id)()
	shaking, shaken := context.WithCancel(ctx)
	m.tasks.Go(func() { m.watchDial(shaking, p, d) })
	conn, err := m.handshake(ctx, p)
	shaken()

	m.mu.Lock()
	if err == nil {
		d.link = newLink(ctx, m, p, conn)
	} else if d.err = err; p.dial == d {
		p.dial = nil
	}
	m.mu.Unlock()
	close(d.done)

	if err == nil {
		d.link.run(nil)
	}
}

func (m *Mux) handshake(ctx context.Context, p *peer) (*quic.Conn, error) {
	config := m.tls.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		id, err := identity.FromTLS(state)
		if err == nil && id != p.id {
			return fmt.Errorf("%s answered in place of %s", id.Short(), p.id.Short())
		}
		return err
	}
	conn, err := m.transport.Dial(ctx, p, config, quicConfig())
	timeout, ok := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return conn, nil
	case ok && timeout.Timeout():
		return nil, ErrUnreachable
	default:
		return nil, linkLost(err)
	}
}

// An arrival is an incoming handshake. It is a value in the connection's context.
type arrival struct {
	peer *peer
	// replaces is the link that both ends knew of when the first packet came.
	// A peer that dials despite such a link has lost it.
	replaces *link
	conn     chan *quic.Conn
}

type arrivalKey struct{}

// beginHandshake decides on the first packet of an incoming link.
func (m *Mux) beginHandshake(ctx context.Context, info *quic.ClientInfo) (context.Context, error) {
	p := info.RemoteAddr.(*peer)
	if !m.admits(p.id) {
		return nil, endRefused
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handshakes >= maxHandshakes || p.handshakes >= maxPeerHandshakes {
		return nil, endRefused
	}
	a := &arrival{peer: p, conn: make(chan *quic.Conn, 1)}
	if l := p.current(); l != nil && l.agreed.Load() {
		a.replaces = l
	}
	if err := m.spawn(func() { m.runArrival(ctx, a) }); err != nil {
		return nil, err
	}
	m.countHandshake(p, +1)
	return context.WithValue(ctx, arrivalKey{}, a), nil
}

func (m *Mux) countHandshake(p *peer, n int) {
	m.handshakes += n
	p.handshakes += n
}

func (m *Mux) accept(listener *quic.Listener) {
	for {
		conn, err := listener.Accept(m.ctx)
		if err != nil {
			return
		}
		conn.Context().Value(arrivalKey{}).(*arrival).conn <- conn
	}
}

// runArrival waits for the handshake, and then runs the link until it ends.
func (m *Mux) runArrival(handshake context.Context, a *arrival) {
	defer m.cfg.Network.Hold(a.peer.id)()
	var l *link
	select {
	case conn := <-a.conn:
		l = newLink(m.ctx, m, a.peer, conn)
		if id, err := identity.FromTLS(conn.ConnectionState().TLS); err != nil || id != a.peer.id {
			l.end(endRefused)
		}
		m.tasks.Go(func() { l.run(a.replaces) })
		_ = l.awaitChoice(m.ctx) // until then it counts as a handshake
	case <-handshake.Done():
	case <-m.ctx.Done():
	}
	m.mu.Lock()
	m.countHandshake(a.peer, -1)
	m.mu.Unlock()
	if l != nil {
		<-l.conn.Context().Done()
	}
}

// choose makes l the link to its peer and ends its rivals, or else ends l.
//
// The node with the lower ID arbitrates: the first handshake to finish wins,
// and gives way only to one that replaces it. The other node does as it is told.
func (m *Mux) choose(l, replaces *link) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := l.peer
	current := p.current()
	switch {
	case l.ctx.Err() != nil:
		return false
	case m.peers[p.id] != p:
		l.end(endDropped)
		return false
	case m.arbitrates(p.id) && current != nil && current != replaces:
		l.end(endReplaced)
		current.probeSoon() // in case the peer has lost the winner too
		return false
	}
	if p.dial != nil && p.dial.link == l {
		p.dial = nil
	}
	p.disconnect(endReplaced)
	p.link = l
	p.outbox.conn.Store(l.conn)
	close(l.chosen)
	return true
}

func (m *Mux) arbitrates(id identity.ID) bool { return m.self.Compare(id) < 0 }

// forget removes what refers to a link that has ended.
func (m *Mux) forget(l *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l.peer.outbox.conn.CompareAndSwap(l.conn, nil)
	if l.peer.link == l {
		l.peer.link = nil
	}
	if d := l.peer.dial; d != nil && d.link == l {
		l.peer.dial = nil
	}
}
