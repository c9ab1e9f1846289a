package websock

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"tunneld/internal/machine/underlay"
)

// openTimeout bounds the TLS handshake and the request together.
const openTimeout = 10 * time.Second

// A Server accepts streams. To any other request it is a web server with no pages.
type Server struct {
	listener *listener
	tls      *tls.Config
	running  sync.WaitGroup
}

type socketKey struct{}

// Listen opens a TCP address, such as ":443".
func Listen(network underlay.Network, address string) (*Server, error) {
	certificate, err := selfSigned()
	if err != nil {
		return nil, err
	}
	inner, err := network.ListenTCP(address)
	if err != nil {
		return nil, err
	}
	return &Server{
		listener: limit(inner),
		tls:      &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12},
	}, nil
}

// Start serves in the background. Each stream is given to handle on a goroutine
// of its own, and is closed when that returns, which it must once Read fails.
func (s *Server) Start(handle func(*Conn)) {
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.upgrade(w, r, handle) }),
		ReadTimeout:    openTimeout,
		WriteTimeout:   openTimeout,
		MaxHeaderBytes: maxHeader,
		ErrorLog:       slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // a public port is scanned all day
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, conn.(*eitherConn).socket)
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.running.Add(1)
			case http.StateClosed, http.StateHijacked:
				s.running.Done()
			}
		},
	}
	server.SetKeepAlivesEnabled(false)
	s.running.Go(func() { _ = server.Serve(eitherListener{s.listener, s.tls}) }) // until Close
}

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request, handle func(*Conn)) {
	if r.URL.Path != path || r.Header.Get("Upgrade") == "" {
		http.NotFound(w, r)
		return
	}
	socket := r.Context().Value(socketKey{}).(*countedConn)
	if client, ok := forwardedFor(r, socket.remote.Addr()); ok && !socket.passTo(client) {
		http.Error(w, "too many connections", http.StatusTooManyRequests)
		return
	}
	s.running.Add(1)
	defer s.running.Done()
	ws, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	conn := newConn(socket, ws)
	defer conn.Close()
	handle(conn)
}

// Port returns the TCP port.
func (s *Server) Port() uint16 { return addrPort(s.listener.Addr()).Port() }

// Close ends every stream, and waits for their handlers.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.running.Wait()
}

// selfSigned makes a certificate of the commonest kind, which middleboxes accept.
func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
