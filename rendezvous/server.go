// Package rendezvous is the server at which a session's nodes find each other,
// and the client that a node runs for each of its servers.
//
// The server is not trusted and stores nothing. It works in three layers: a
// raw Hello binds an address to a node, notes or QUIC over that binding carry
// requests, and a registration gives the node a place in a session, from which
// it may relay.
package rendezvous

import (
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
)

// The UDP ports that a server listens on by convention.
const (
	DefaultPort      = 6108
	DefaultOtherPort = 6109
)

const resetPurpose identity.Purpose = "tunneld rendezvous stateless reset v1"

// ServerConfig describes a server.
type ServerConfig struct {
	Key     identity.Key
	Network underlay.Network
	// Port is the one that locators name. OtherPort lets nodes learn how their
	// NAT behaves. For either, 0 picks a free one.
	Port, OtherPort uint16
	// ListenTCP is the address for nodes that have no UDP, such as ":443". If it
	// is empty, the TCP port has Port's number.
	ListenTCP string
	// RelayLimit is how many bytes a second each member may send through the
	// relay. 0 or less is no limit.
	RelayLimit int64
	// Open lets anyone host a session, without the token.
	Open bool
	// Counters takes the counts of what is relayed and dropped. It may be nil.
	//
	// Deprecated: only the daemon can read them. Leave it nil, and scrape the
	// daemon's metrics.
	Counters *tally.Counters
	Log      *slog.Logger // nil discards
}

// A Server is a running rendezvous.
type Server struct {
	key         identity.Key
	token       Token
	log         *slog.Logger
	counters    *tally.Counters
	main, other underlay.Conn
	streams     *websock.Server
	cookies     cookies
	packets     *quicSocket
	transport   *quic.Transport
	agreements  *rate.Limiter
	newcomers   chan greeting // that wait for a key agreement
	handshakes  *rate.Limiter
	uploads     chan struct{} // a semaphore

	stop    context.CancelFunc
	serving sync.WaitGroup // all that uses the sockets
	reading sync.WaitGroup

	// mu guards both tables and all that they lead to. Relaying takes it for
	// reading, once a batch; no cryptography or I/O is done under it.
	mu       sync.RWMutex
	bindings bindings
	sessions map[identity.Session]*session
}

// Serve opens the ports and serves on them until Close.
func Serve(config ServerConfig) (*Server, error) {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{
		key:        config.Key,
		log:        orDiscard(config.Log),
		counters:   cmp.Or(config.Counters, new(tally.Counters)),
		cookies:    newCookies(),
		agreements: agreementPace.limiter(),
		newcomers:  make(chan greeting, queuedNewcomers),
		handshakes: handshakePace.limiter(),
		uploads:    make(chan struct{}, maxUploads),
		stop:       stop,
		bindings: bindings{
			ctx:       ctx,
			relayPace: relayPace(config.RelayLimit),
			sources:   sources{seed: maphash.MakeSeed()},
			nodes:     make(map[identity.ID]*node),
			byRoute:   make(map[route]*binding),
			byFormer:  make(map[route]*binding),
			byNumber:  make(map[uint64]*binding),
		},
		sessions: make(map[identity.Session]*session),
	}
	if !config.Open {
		s.token = config.Key.Derive(tokenPurpose)
	}
	if err := s.openPorts(config); err != nil {
		stop()
		return nil, fmt.Errorf("the rendezvous cannot start: %w", err)
	}
	s.packets = newQUICSocket(s.sendTo, queuedPackets)
	s.transport = &quic.Transport{
		Conn:              s.packets,
		ConnContext:       s.allowHandshake,
		StatelessResetKey: new(quic.StatelessResetKey(config.Key.Derive(resetPurpose))),
	}
	anyone := func(identity.ID) error { return nil } // attend compares it with the binding's
	listener, err := s.transport.Listen(config.Key.TLS(anyone, alpn), quicConfig(maxStreams, 256<<10))
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.reading.Go(func() { s.read(s.main, s.other) })
	s.reading.Go(func() { s.read(s.other, s.main) })
	s.streams.Start(func(stream *websock.Conn) { s.serveStream(ctx, stream) })
	s.serving.Go(func() { s.accept(ctx, listener) })
	s.serving.Go(func() { s.bindNewcomers(ctx) })
	s.serving.Go(func() { s.sweep(ctx) })
	return s, nil
}

func orDiscard(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return log
}

func (s *Server) openPorts(config ServerConfig) (err error) {
	if s.main, err = config.Network.Listen(config.Port); err != nil {
		return err
	}
	if s.other, err = config.Network.Listen(config.OtherPort); err != nil {
		s.main.Close()
		return err
	}
	if err = s.openStreams(config); err != nil {
		s.main.Close()
		s.other.Close()
	}
	return err
}

// Port returns the UDP port that locators name.
func (s *Server) Port() uint16 { return s.main.Port() }

// Locator names the server as reached at hosts. Each is a name or an address,
// with a port if that is not the server's own.
func (s *Server) Locator(hosts ...string) Locator {
	server := roster.Server{ID: s.key.ID()}
	for _, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			host = net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(int(s.Port())))
		}
		server.Addrs = append(server.Addrs, host)
		server.TCP = append(server.TCP, s.streamAddress(host))
	}
	return Locator{Server: server, Token: s.token}
}

// Close stops the server and waits for its goroutines.
func (s *Server) Close() error {
	s.mu.Lock() // so that no goroutine is just being started
	s.stop()
	s.mu.Unlock()
	s.serving.Wait()
	s.sayGoodbye()
	s.streams.Close()
	s.packets.Close()
	err := errors.Join(s.transport.Close(), s.main.Close(), s.other.Close())
	s.reading.Wait()
	return err
}

func (s *Server) granted(session identity.Session, grant []byte) bool {
	return s.token == Token{} || hmac.Equal(grant, s.token.grant(session))
}

func (s *Server) read(socket, crossed underlay.Conn) {
	buffer := make([]byte, underlay.ReadSize)
	for {
		n, segment, from, err := socket.Read(buffer)
		if err != nil {
			return
		}
		s.receive(buffer[:n], max(segment, 1), route{socket, from}, crossed)
	}
}

// receive handles a batch, which it borrows and may overwrite. Hellos that ask
// for a crossed answer get it by way of crossed.
func (s *Server) receive(batch []byte, segment int, from route, crossed sender) {
	for len(batch) > 0 {
		n := min(segment, len(batch))
		switch t := wire.Type(batch[0]); {
		case t == wire.TypeRelay:
			n = s.relay(batch, segment, from)
		case t == wire.TypeHello:
			s.answerHello(batch[:n], from, crossed)
		case t == wire.TypeNote:
			s.receiveNote(batch[:n], from)
		case t.QUIC():
			s.deliverQUIC(batch[:n], from)
		default:
			s.counters.Drop(tally.BadFrame, 1)
		}
		batch = batch[n:]
	}
}

func (s *Server) sweep(ctx context.Context) {
	for task.Sleep(ctx, sweepInterval) {
		now := time.Now()
		s.mu.Lock()
		s.bindings.expire(now)
		for id, session := range s.sessions {
			session.refill.expire()
			if session.abandoned(now) {
				delete(s.sessions, id)
			}
		}
		s.mu.Unlock()
	}
}
