package websock

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"

	"tunneld/internal/machine/underlay"
)

// A Dialer opens streams.
type Dialer struct {
	Network underlay.Network
	// Proxy is as in [http.Transport]. Nil means none.
	Proxy func(*http.Request) (*url.URL, error)
}

// Dial opens a stream to a host:port. ctx bounds only the opening. No error
// holds a proxy's password, or the text of an HTTP answer.
func (d Dialer) Dial(ctx context.Context, address string) (underlay.Conn, error) {
	target := &url.URL{Scheme: "https", Host: address, Path: path}
	a := attempt{network: d.Network}
	if d.Proxy != nil {
		var err error
		if a.proxy, err = d.Proxy(&http.Request{URL: target}); err != nil {
			return nil, err
		}
	}
	transport := a.transport()
	defer transport.CloseIdleConnections()                                            // which also ends an unfinished dial
	ws, response, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{ //nolint:bodyclose // Dial owns it
		HTTPClient: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, a.explain(response, err)
	}
	return newConn(a.socket, ws), nil
}

// An attempt is one request, on a connection of its own.
type attempt struct {
	network underlay.Network
	proxy   *url.URL // or nil
	socket  net.Conn // may be read once the request has succeeded
}

func (a *attempt) transport() *http.Transport {
	t := &http.Transport{
		Proxy:       http.ProxyURL(a.proxy),
		DialContext: a.dial,
		TLSClientConfig: &tls.Config{
			InsecureSkipVerify: true, //nolint:gosec // see the package comment
			NextProtos:         []string{"http/1.1"},
		},
		MaxResponseHeaderBytes: maxHeader,
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, r *http.Response) error {
			if r.StatusCode != http.StatusOK {
				return proxyRefusal(r.StatusCode)
			}
			return nil
		},
	}
	if a.proxy != nil && a.proxy.Scheme == "https" {
		t.DialTLSContext = a.dialSecureProxy
	}
	return t
}

func (a *attempt) dial(ctx context.Context, _, address string) (_ net.Conn, err error) {
	if a.socket, err = a.network.DialTCP(ctx, address); err == nil {
		limitUnsent(a.socket)
	}
	return a.socket, err
}

// dialSecureProxy does verify the certificate, since a proxy may be told a password.
func (a *attempt) dialSecureProxy(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := a.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return tls.Client(socket, &tls.Config{ServerName: a.proxy.Hostname(), MinVersion: tls.VersionTLS12}), nil
}

func (a *attempt) explain(response *http.Response, err error) error {
	if refusal, ok := errors.AsType[proxyRefusal](err); ok {
		return fmt.Errorf("the proxy %s %w", a.proxy.Host, refusal)
	}
	switch {
	case response == nil:
	case response.StatusCode == http.StatusTooManyRequests:
		return errors.New("the server has too many connections from this address; try again later")
	case response.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("a web server answered with status %d; check that the rendezvous behind it is running, "+
			"at the address given to --listen-tcp", response.StatusCode)
	default:
		return fmt.Errorf("a web server answered with status %d, but not as a rendezvous; "+
			"check the address, and that any proxy on the way passes WebSockets", response.StatusCode)
	}
	cause := errors.New("what answers there does not speak HTTPS")
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		cause = failed.Err
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		cause = errors.New("no answer")
	} else if errors.Is(err, io.EOF) {
		cause = errors.New("the connection was closed")
	}
	if a.proxy != nil {
		return fmt.Errorf("cannot get through the proxy %s (%w); check the daemon's HTTPS_PROXY or ALL_PROXY, and NO_PROXY", a.proxy.Host, cause)
	}
	return cause
}

// A proxyRefusal is the status with which a proxy answered CONNECT.
type proxyRefusal int

func (r proxyRefusal) Error() string {
	switch {
	case r == http.StatusProxyAuthRequired || r == http.StatusUnauthorized:
		return "wants a valid name and password; start the daemon with HTTPS_PROXY=http://NAME:PASSWORD@HOST:PORT"
	case r >= http.StatusInternalServerError:
		return fmt.Sprintf("cannot reach the rendezvous (status %d); check that it is running and that its TCP port is open", int(r))
	}
	return fmt.Sprintf("refused the connection (status %d); many allow only port 443, so run the rendezvous with --listen-tcp :443", int(r))
}
