package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"
)

const (
	// idleTimeout is how long a client of plain HTTP may wait between requests.
	idleTimeout = time.Minute

	challenge    = `Basic realm="tunneld", charset="UTF-8"`
	needPassword = "this proxy needs its password, with any user name"
	usage        = "this port is a proxy: it takes SOCKS5, HTTP CONNECT, and requests for http:// URLs"
)

// startsWithConnect waits for no more than the shortest request has.
func startsWithConnect(in *bufio.Reader) bool {
	const method = http.MethodConnect + " "
	start, _ := in.Peek(len(method)) // the next read meets the same failure
	return string(start) == method
}

func (s *server) admitsHTTP(r *http.Request) bool {
	_, password, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	return s.admits(password)
}

func (s *server) readConnect(in *bufio.Reader, out io.Writer) (request, error) {
	r, err := http.ReadRequest(in)
	if err != nil {
		return request{}, errors.Join(err, refuse(out, http.StatusBadRequest, usage))
	}
	if !s.admitsHTTP(r) {
		return request{}, errors.Join(errPassword, refuse(out, http.StatusProxyAuthRequired, needPassword))
	}
	port, err := strconv.ParseUint(r.URL.Port(), 10, 16)
	if err != nil {
		return request{}, errors.Join(err, refuse(out, http.StatusBadRequest, "CONNECT takes HOST:PORT"))
	}
	return request{target: target{r.URL.Hostname(), uint16(port)}}, nil
}

func replyConnect(out io.Writer, outcome error) error {
	if outcome != nil {
		_, status := codes(outcome)
		return refuse(out, status, outcome.Error())
	}
	_, err := io.WriteString(out, "HTTP/1.1 200 OK\r\n\r\n")
	return err
}

func refuse(out io.Writer, status int, why string) error {
	answer := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true, Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		ContentLength: int64(len(why) + 1), Body: io.NopCloser(strings.NewReader(why + "\n")),
	}
	if status == http.StatusProxyAuthRequired {
		answer.Header.Set("Proxy-Authenticate", challenge)
	}
	return answer.Write(out)
}

// servePlain answers a client's requests for URLs, until it leaves.
func (s *server) servePlain(ctx context.Context, client conn, in *bufio.Reader) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := http.Server{
		Handler: http.HandlerFunc(s.fetch), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: handshakeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHandshake,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	rest := io.MultiReader(io.LimitReader(in, int64(in.Buffered())), client)
	_ = server.Serve(&soleClient{next: peeked{client, rest, cancel}, gone: ctx.Done()}) // which ends only with an error
}

// fetch passes one request on. It adds nothing, and takes out what was meant for the proxy.
func (s *server) fetch(w http.ResponseWriter, r *http.Request) {
	switch {
	case !s.admitsHTTP(r):
		w.Header().Set("Proxy-Authenticate", challenge)
		http.Error(w, needPassword, http.StatusProxyAuthRequired)
		return
	case r.URL.Scheme != "http" || r.URL.Host == "":
		w.Header().Set("Connection", "close")
		http.Error(w, usage, http.StatusBadRequest)
		return
	}
	w.Header()["Content-Type"] = nil // or one would be guessed
	relay := httputil.ReverseProxy{
		Rewrite:       func(p *httputil.ProxyRequest) { p.Out.URL.RawQuery = p.In.URL.RawQuery },
		Transport:     &http.Transport{DialContext: s.dialURL, DisableKeepAlives: true, DisableCompression: true},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			_, status := codes(err)
			http.Error(w, err.Error(), status)
		},
	}
	relay.ServeHTTP(w, r)
}

func (s *server) dialURL(ctx context.Context, _, address string) (net.Conn, error) {
	host, service, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%.80q has no port from 1 to 65535", address)
	}
	server, err := s.dial(ctx, target{host, uint16(port)})
	if err != nil {
		return nil, err
	}
	return server.(net.Conn), nil
}

// A peeked is a connection whose first bytes have been read ahead.
type peeked struct {
	conn
	all    io.Reader
	closed func()
}

func (p peeked) Read(b []byte) (int, error) { return p.all.Read(b) }

func (p peeked) Close() error {
	defer p.closed()
	return p.conn.Close()
}

// A soleClient is a listener that has one connection, and ends with it.
type soleClient struct {
	next net.Conn
	gone <-chan struct{}
}

func (l *soleClient) Accept() (net.Conn, error) {
	if client := l.next; client != nil {
		l.next = nil
		return client, nil
	}
	<-l.gone
	return nil, net.ErrClosed
}

func (*soleClient) Close() error   { return nil }
func (*soleClient) Addr() net.Addr { return new(net.TCPAddr) }
