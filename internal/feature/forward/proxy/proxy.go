// Package proxy serves SOCKS5 and HTTP on one port. Where a connection or a
// datagram may lead is its dialers' business alone.
package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"tunneld/internal/base/datagram"
	"tunneld/internal/base/splice"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/dns"
)

const (
	// maxClients is how many are served at once. Others wait to be accepted.
	maxClients       = 1024
	maxHandshake     = 16 << 10 // bytes
	handshakeTimeout = 10 * time.Second
	dialTimeout      = 15 * time.Second
	acceptPause      = 100 * time.Millisecond
	// lingerTimeout is how long a client that was refused has to hang up.
	lingerTimeout = time.Second
)

// MaxPassword is the most bytes that SOCKS5 can carry.
const MaxPassword = 255

// Config is what a proxy needs.
type Config struct {
	// Dial's connections must be a [net.Conn] too.
	Dial    Dialer
	DialUDP func(ctx context.Context, host string, port uint16) (net.Conn, error)
	// Password, unless it is empty, is asked of every client.
	Password string
	Log      *slog.Logger
}

// A Dialer connects to a host, which is a name or an address. The client is told
// of the errors below, and of ECONNREFUSED, ENETUNREACH and EHOSTUNREACH.
type Dialer func(ctx context.Context, host string, port uint16) (splice.Conn, error)

// ErrDenied is for a Dialer to wrap, like [dns.ErrUnknownName].
var ErrDenied = errors.New("denied by policy")

type target struct {
	host string
	port uint16
}

// A request is for a connection to its target, or else for a relay of datagrams from there.
type request struct {
	target
	udp bool
}

type conn interface {
	net.Conn
	splice.Conn
}

// A dialect is one of the two protocols.
type dialect struct {
	// request reads what the client wants. It answers a request that it rejects.
	request func(*bufio.Reader, io.Writer) (request, error)
	// reply gives the outcome of dialling.
	reply func(io.Writer, error) error
}

// codes returns an outcome as SOCKS and HTTP put it.
func codes(err error) (socks byte, status int) {
	switch {
	case err == nil:
		return socksSucceeded, http.StatusOK
	case errors.Is(err, ErrDenied):
		return socksNotAllowed, http.StatusForbidden
	case errors.Is(err, syscall.ECONNREFUSED):
		return socksRefused, http.StatusBadGateway
	case errors.Is(err, syscall.ENETUNREACH):
		return socksNetworkUnreachable, http.StatusBadGateway
	case errors.Is(err, dns.ErrUnknownName):
		return socksHostUnreachable, http.StatusBadGateway
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, context.DeadlineExceeded):
		return socksHostUnreachable, http.StatusGatewayTimeout
	default:
		return socksFailure, http.StatusBadGateway
	}
}

// Serve returns once ctx has ended, and listener and every connection are closed.
// The listener's connections must have CloseWrite.
func Serve(ctx context.Context, listener net.Listener, config Config) {
	s := newServer(ctx, config)
	var clients sync.WaitGroup
	defer clients.Wait()
	clients.Go(func() { <-ctx.Done(); listener.Close() })
	slots := semaphore.NewWeighted(maxClients)
	for slots.Acquire(ctx, 1) == nil {
		client, err := listener.Accept()
		if err != nil { // closed, or out of descriptors for now
			slots.Release(1)
			task.Sleep(ctx, acceptPause)
			continue
		}
		clients.Go(func() {
			defer slots.Release(1)
			if err := s.serve(ctx, client.(conn)); err != nil {
				s.Log.Debug("proxy request failed", "client", client.RemoteAddr(), "reason", err)
			}
		})
	}
}

// A server is what the clients of one listener share.
type server struct {
	Config
	closing  <-chan struct{}
	guessing chan struct{} // full while a password is judged
	flows    datagram.Table[*association]
}

func newServer(ctx context.Context, config Config) *server {
	return &server{Config: config, closing: ctx.Done(), guessing: make(chan struct{}, 1)}
}

func (s *server) serve(ctx context.Context, client conn) error {
	defer context.AfterFunc(ctx, func() { splice.Abort(client, net.ErrClosed) })()
	_ = client.SetDeadline(time.Now().Add(handshakeTimeout)) // fails only once closed
	in := bufio.NewReader(io.LimitReader(client, maxHandshake))
	speech := dialect{s.readConnect, replyConnect}
	if first, err := in.Peek(1); err != nil || first[0] <= socksVersion {
		speech = dialect{s.readSOCKS, replySOCKS}
	} else if !startsWithConnect(in) {
		_ = client.SetDeadline(time.Time{})
		s.servePlain(ctx, client, in)
		return nil
	}
	req, err := speech.request(in, client)
	_ = client.SetDeadline(time.Time{})
	if err != nil {
		hangUp(client)
		return err
	}
	if req.udp {
		defer client.Close()
		return s.associate(ctx, client, req.port)
	}
	far, err := s.connect(ctx, client, in, speech, req.target)
	if err != nil {
		hangUp(client)
		return err
	}
	defer context.AfterFunc(ctx, func() { splice.Abort(far, net.ErrClosed) })()
	return splice.Join(client, far)
}

// connect tells the client how dialling went, and passes on what it sent behind its request.
func (c Config) connect(ctx context.Context, client conn, in *bufio.Reader, speech dialect, to target) (splice.Conn, error) {
	far, err := c.dial(ctx, to)
	if err != nil {
		return nil, errors.Join(err, speech.reply(client, err))
	}
	if err = speech.reply(client, nil); err == nil {
		_, err = io.CopyN(far, in, int64(in.Buffered()))
	}
	if err != nil {
		splice.Abort(far, err)
		return nil, err
	}
	return far, nil
}

func (c Config) dial(ctx context.Context, to target) (splice.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return c.Dial(ctx, to.host, to.port)
}

// hangUp reads what is left, since closing over it would reset the refusal away.
func hangUp(client conn) {
	_ = client.CloseWrite() // a client that has gone needs none of this
	_ = client.SetDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.CopyN(io.Discard, client, maxHandshake)
	client.Close()
}
