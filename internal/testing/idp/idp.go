// Package idp starts OpenID providers that others wrote, for tests, and plays
// the person at the browser.
package idp

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The client that each provider knows, and everyone's password.
const (
	ClientID = "tunneld"
	Password = "correct horse"
)

// Options place a provider. With none it serves on loopback.
type Options struct {
	// Listener and Addr, at which it is reached, put the provider on a host of the lab.
	Listener net.Listener
	Addr     netip.Addr

	// Redirects are registered for the client. Glewlwyd compares their ports too.
	Redirects []string
	// ClientSecret is empty for a public client.
	ClientSecret string
}

// A Server is a running provider. Its methods are for the test's own goroutine.
type Server struct {
	Issuer   string
	CertFile string       // for SSL_CERT_FILE
	HTTP     *http.Client // which trusts it; nil in the lab, which this process is outside of

	t       testing.TB
	origin  string
	handler http.Handler
	down    atomic.Bool
	product product
}

// A product is what differs between providers.
type product interface {
	setPerson(address string, groups []string)
	disable(address string)
	// signIn returns the last answer that the browser got.
	signIn(b *browser, link *url.URL, address string) answer
}

// SetPerson adds a person, or sets their groups.
func (s *Server) SetPerson(address string, groups ...string) {
	s.t.Helper()
	s.product.setPerson(address, groups)
}

// Disable shuts a person out, as the provider's admin would.
func (s *Server) Disable(address string) {
	s.t.Helper()
	s.product.disable(address)
}

// SetDown makes every request over the network fail with status 503, or ends that.
func (s *Server) SetDown(down bool) { s.down.Store(down) }

// SignIn opens the link of either flow in a new browser, and signs in. It
// returns where the browser is then sent, without going there, or "" if it
// stays at the provider, as after a device's code.
func (s *Server) SignIn(link, address string) (redirect string) {
	s.t.Helper()
	u, err := url.Parse(link)
	require.NoError(s.t, err)
	if last := s.product.signIn(s.browser(), u, address); !strings.HasPrefix(last.location, s.origin+"/") {
		return last.location
	}
	return ""
}

// start serves over TLS the handler that setUp gives to the Server.
func start(t testing.TB, o Options, setUp func(*Server)) *Server {
	t.Helper()
	if o.Listener == nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		o.Listener, o.Addr = listener, netip.MustParseAddr("127.0.0.1")
	}
	at := netip.AddrPortFrom(o.Addr, o.Listener.Addr().(*net.TCPAddr).AddrPort().Port())
	s := &Server{t: t, origin: "https://" + at.String(), CertFile: filepath.Join(t.TempDir(), "cert.pem")}
	setUp(s)

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "idp"},
		IPAddresses: []net.IP{o.Addr.AsSlice()},
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.CertFile, []byte(toPEM("CERTIFICATE", cert)), 0o644))

	server := &httptest.Server{
		Listener: o.Listener,
		TLS:      &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}},
		Config: &http.Server{ErrorLog: log.New(t.Output(), "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			s.handler.ServeHTTP(w, r)
		})},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	if o.Addr.IsLoopback() {
		s.HTTP = server.Client()
	}
	return s
}

func toPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// A browser keeps cookies, and follows redirects within the provider. It calls
// the handler itself, so it needs no place in the lab's network.
type browser struct {
	*Server
	jar http.CookieJar
}

type answer struct {
	url      *url.URL // after redirects
	status   int
	location string
	body     string
}

func (s *Server) browser() *browser {
	jar, _ := cookiejar.New(nil) // which cannot fail
	return &browser{s, jar}
}

func (b *browser) RoundTrip(r *http.Request) (*http.Response, error) {
	served := httptest.NewRequest(r.Method, r.URL.String(), r.Body)
	served.Header, served.ContentLength = r.Header, r.ContentLength
	w := httptest.NewRecorder()
	b.handler.ServeHTTP(w, served)
	result := w.Result()
	result.Request = r
	return result, nil
}

func (b *browser) do(method, link, contentType, body string) answer {
	b.t.Helper()
	r, err := http.NewRequest(method, link, strings.NewReader(body))
	require.NoError(b.t, err)
	r.Header.Set("Content-Type", contentType)
	client := http.Client{Transport: b, Jar: b.jar, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != r.URL.Host || len(via) > 10 {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	got, err := client.Do(r)
	require.NoError(b.t, err)
	defer got.Body.Close()
	text, err := io.ReadAll(got.Body)
	require.NoError(b.t, err)
	return answer{got.Request.URL, got.StatusCode, got.Header.Get("Location"), string(text)}
}

func (b *browser) get(link string) answer {
	b.t.Helper()
	return b.do(http.MethodGet, link, "", "")
}
