// Package mux keeps one authenticated link to each peer in use, and carries
// streams, control Connections and IP packets over it.
package mux

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

// A Network carries datagrams to peers, by whichever path it likes. What
// arrives goes to [Mux.Deliver].
type Network interface {
	// Send never waits for the peer, but may for a few milliseconds a datagram
	// while its socket is full. It may drop, and only borrows the datagrams.
	Send(peer identity.ID, datagrams [][]byte)
	// Hold keeps a path to the peer until release is called. Holds may overlap.
	Hold(peer identity.ID) (release func())
}

// Config describes a Mux. Its functions are called from many goroutines, with
// no lock held, and must not block.
type Config struct {
	Key     identity.Key
	Session identity.Session
	Network Network
	// Admit reports whether peer may open a link. Nil admits everyone.
	Admit func(peer identity.ID) bool
	// Authorize decides on each stream that a peer opens. The peer is told the
	// error, as CodeDenied unless it is an *Error. Nil allows every stream.
	Authorize func(peer identity.ID, h Header) error
	// Level is stated to the peer on every stream, and means what the caller likes.
	Level uint32
	// CheckLevel is shown the Level that the peer states on each stream, whichever end
	// opened it. An error refuses the stream, as one from Authorize does. It may be nil.
	CheckLevel func(peer identity.ID, level uint32) error
	// Reaches reports whether the path to peer answers. Only then is a link that
	// does not answer taken to be stuck. Nil reaches nobody.
	Reaches func(peer identity.ID) bool
	// RoundTrip returns that of the path to a peer, or 0. It may be nil.
	RoundTrip func(peer identity.ID) time.Duration
	// Refused is called for each unicast packet from a Tunnel's device that its
	// Router or Filter turns away. It may be nil.
	Refused func()
	// Counters takes the counts of packets and drops. It may be nil.
	//
	// Deprecated: only the daemon can read them. Leave it nil, and scrape the
	// daemon's metrics.
	Counters *tally.Counters
	Log      *slog.Logger
}

// A Mux is one node's end of all its links. It is safe for concurrent use.
type Mux struct {
	cfg       Config
	self      identity.ID
	conn      *packetConn
	transport *quic.Transport
	tls       *tls.Config // accepts any key; making one costs a signature
	handlers  handlers
	tunnel    atomic.Pointer[Tunnel]

	ctx    context.Context // cancelled, under mu, by Close
	cancel context.CancelCauseFunc
	closed sync.Once
	tasks  sync.WaitGroup

	mu         sync.Mutex
	peers      map[identity.ID]*peer
	handshakes int // incoming, over all peers
}

// New returns a Mux that accepts links at once.
func New(cfg Config) (*Mux, error) {
	cfg.Counters = cmp.Or(cfg.Counters, new(tally.Counters))
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	m := &Mux{cfg: cfg, self: cfg.Key.ID(), peers: make(map[identity.ID]*peer)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.conn = newPacketConn(cfg.Network, cfg.Counters, newPeer(m.self), m.sender)
	m.transport = &quic.Transport{
		Conn:                             m.conn,
		ConnectionIDLength:               connectionIDSize,
		StatelessResetKey:                new(quic.StatelessResetKey(cfg.Key.Derive(resetPurpose))),
		DisableVersionNegotiationPackets: true,
		ConnContext:                      m.beginHandshake,
	}
	// TLS proves a key, and accept compares it with the sender's.
	anyKey := func(identity.ID) error { return nil }
	m.tls = cfg.Key.TLS(anyKey, m.protocol())
	listener, err := m.transport.Listen(m.tls, quicConfig())
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("listen for links: %w", err)
	}
	m.tasks.Go(func() { m.accept(listener) })
	return m, nil
}

// Deliver takes datagrams from a peer. It borrows them and never blocks.
func (m *Mux) Deliver(from identity.ID, datagrams [][]byte) {
	start := 0 // of the current run of the Tunnel's datagrams
	for i, d := range datagrams {
		if len(d) > 0 && wire.Type(d[0]).WireGuard() {
			continue
		}
		m.deliverPackets(from, datagrams[start:i])
		start = i + 1
		if len(d) > 0 && wire.Type(d[0]).QUIC() {
			m.conn.deliver(from, d)
		}
	}
	m.deliverPackets(from, datagrams[start:])
}

func (m *Mux) deliverPackets(from identity.ID, run [][]byte) {
	if len(run) == 0 {
		return
	}
	if t := m.tunnel.Load(); t != nil {
		t.deliver(from, run)
	} else {
		m.cfg.Counters.Drop(tally.NoKeys, len(run))
	}
}

func (m *Mux) refused() {
	if m.cfg.Refused != nil {
		m.cfg.Refused()
	}
}

// Reset is for a peer that has restarted. It ends the link and any dial in
// progress, and waiting calls to Open dial again. It does not block.
func (m *Mux) Reset(id identity.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[id]; p != nil {
		p.disconnect(endReset)
	}
}

// Drop closes the link to a peer, tells it so, and forgets its traffic. Waiting
// calls to Open fail. It does not block.
func (m *Mux) Drop(id identity.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[id]; p != nil {
		p.disconnect(endDropped)
		delete(m.peers, id)
	}
}

// Traffic returns the bytes received from and sent to a peer, over all its
// links so far.
func (m *Mux) Traffic(id identity.ID) (rx, tx uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[id]; p != nil {
		return p.rx.Load(), p.tx.Load()
	}
	return 0, 0
}

// Linked returns the peers that have a link now, in no order.
func (m *Mux) Linked() []identity.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	var ids []identity.ID
	for id, p := range m.peers {
		if p.current() != nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Close ends every link, tells the peers, and waits for the handlers to return.
// What streams have not yet delivered is lost.
func (m *Mux) Close() error {
	m.closed.Do(func() {
		m.mu.Lock()
		m.cancel(endShutdown)
		m.mu.Unlock()
		m.tasks.Wait()
		m.conn.Close()
		m.transport.Close()
	})
	return nil
}

// spawn runs task in a goroutine that Close waits for, unless it is too late.
// The caller holds m.mu.
func (m *Mux) spawn(task func()) error {
	if m.ctx.Err() != nil {
		return net.ErrClosed
	}
	m.tasks.Go(task)
	return nil
}
