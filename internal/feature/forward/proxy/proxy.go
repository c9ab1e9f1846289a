// Package proxy serves SOCKS5 and HTTP CONNECT on one port. Where a connection
// may lead is its Dialer's business alone.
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

// A Dialer connects to a host, which is a name or an address. The client is told
// of the errors below, and of ECONNREFUSED, ENETUNREACH and EHOSTUNREACH.
type Dialer func(ctx context.Context, host string, port uint16) (splice.Conn, error)

// ErrDenied is for a Dialer to wrap, like [dns.ErrUnknownName].
var ErrDenied = errors.New("denied by policy")

type conn interface {
	net.Conn
	splice.Conn
}

// A dialect is one of the two protocols.
type dialect struct {
	// request reads what the client wants. It answers a request that it rejects.
	request func(*bufio.Reader, io.Writer) (host string, port uint16, err error)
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
func Serve(ctx context.Context, listener net.Listener, dial Dialer, log *slog.Logger) {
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
			if err := serve(ctx, client.(conn), dial); err != nil {
				log.Debug("proxy request failed", "client", client.RemoteAddr(), "reason", err)
			}
		})
	}
}

func serve(ctx context.Context, client conn, dial Dialer) error {
	defer context.AfterFunc(ctx, func() { splice.Abort(client, net.ErrClosed) })()
	server, err := connect(ctx, client, dial)
	if err != nil {
		hangUp(client)
		return err
	}
	defer context.AfterFunc(ctx, func() { splice.Abort(server, net.ErrClosed) })()
	return splice.Join(client, server)
}

// connect does the handshake, and passes on what the client sent behind it.
func connect(ctx context.Context, client conn, dial Dialer) (splice.Conn, error) {
	_ = client.SetDeadline(time.Now().Add(handshakeTimeout)) // fails only once closed
	in := bufio.NewReader(io.LimitReader(client, maxHandshake))
	first, err := in.Peek(1)
	if err != nil {
		return nil, err
	}
	speech := dialect{readConnect, replyConnect}
	if first[0] <= socksVersion {
		speech = dialect{readSOCKS, replySOCKS}
	}
	host, port, err := speech.request(in, client)
	if err != nil {
		return nil, err
	}
	_ = client.SetDeadline(time.Time{})
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	server, err := dial(ctx, host, port)
	if err != nil {
		return nil, errors.Join(err, speech.reply(client, err))
	}
	if err = speech.reply(client, nil); err == nil {
		_, err = io.CopyN(server, in, int64(in.Buffered()))
	}
	if err != nil {
		splice.Abort(server, err)
		return nil, err
	}
	return server, nil
}

// hangUp reads what is left, since closing over it would reset the refusal away.
func hangUp(client conn) {
	_ = client.CloseWrite() // a client that has gone needs none of this
	_ = client.SetDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.CopyN(io.Discard, client, maxHandshake)
	client.Close()
}
