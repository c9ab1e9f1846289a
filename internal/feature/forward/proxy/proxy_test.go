package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/base/splice"
	"tunneld/internal/machine/dns"
)

const (
	hello   = "\x05\x01\x00"
	welcome = "\x05\x00"
)

func byName(name string) string {
	return fmt.Sprintf("%s\x05\x01\x00\x03%c%s\x00\x50", hello, len(name), name)
}

func answer(code byte) string {
	return fmt.Sprintf("%s\x05%c\x00\x01\x00\x00\x00\x00\x00\x00", welcome, code)
}

// A teller hears all that it is sent, and only then says it back after its name.
type teller struct {
	bytes.Buffer
	heard chan struct{}
}

func (c *teller) Read(p []byte) (int, error) { <-c.heard; return c.Buffer.Read(p) }
func (c *teller) CloseWrite() error          { close(c.heard); return nil }
func (*teller) Close() error                 { return nil }

func dialTeller(_ context.Context, host string, port uint16) (splice.Conn, error) {
	failures := map[string]error{
		"denied": ErrDenied, "unknown": dns.ErrUnknownName, "refused": syscall.ECONNREFUSED,
		"unrouted": syscall.ENETUNREACH, "offline": syscall.EHOSTUNREACH, "odd": io.ErrNoProgress,
	}
	if err := failures[host]; err != nil {
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	c := &teller{heard: make(chan struct{})}
	fmt.Fprintf(c, "%s %d ", host, port)
	return c, nil
}

var telling = Config{Dial: dialTeller, Log: slog.New(slog.DiscardHandler)}

func start(t *testing.T, config Config) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan struct{})
	go func() { Serve(t.Context(), listener, config); close(done) }()
	t.Cleanup(func() { <-done })
	return listener.Addr().(*net.TCPAddr)
}

// exchange sends everything at once, half-closes, and returns all that comes back.
func exchange(t *testing.T, config Config, request string) string {
	client, err := net.DialTCP("tcp", nil, start(t, config))
	require.NoError(t, err)
	defer client.Close()
	_, err = io.WriteString(client, request)
	require.NoError(t, err)
	require.NoError(t, client.CloseWrite())
	reply, err := io.ReadAll(client)
	require.NoError(t, err)
	return string(reply)
}

var socksExchanges = map[string]string{
	byName("nas") + "early":                                                      answer(0) + "nas 80 early",
	hello + "\x05\x01\x00\x01\x0a\x00\x00\x02\x01\xbb":                           answer(0) + "10.0.0.2 443 ",
	hello + "\x05\x01\x00\x04\xfd" + strings.Repeat("\x00", 14) + "\x01\x00\x16": answer(0) + "fd00::1 22 ",
	byName("odd"):      answer(1),
	byName("denied"):   answer(2),
	byName("unrouted"): answer(3),
	byName("offline"):  answer(4),
	byName("unknown"):  answer(4),
	byName("refused"):  answer(5),
	hello + "\x05\x02\x00\x01\x0a\x00\x00\x02\x01\xbb": answer(7),
	hello + "\x05\x01\x00\x09":                         answer(8),
	hello + "\x05\x01\x00\x03\x09cut":                  welcome,
	"\x05\x01\x02":                                     "\x05\xff",
	"\x04\x01\x00\x50\x0a\x00\x00\x02\x00":             "",
}

func TestSOCKS(t *testing.T) {
	for request, want := range socksExchanges {
		assert.Equal(t, want, exchange(t, telling, request), "%q", request)
	}
}

func TestConnect(t *testing.T) {
	for line, want := range map[string]string{
		"CONNECT nas:80":       "^HTTP/1.1 200 OK\r\n\r\nnas 80 early$",
		"CONNECT [fd00::1]:22": "\r\n\r\nfd00::1 22 early$",
		"CONNECT denied:80":    "(?s)^HTTP/1.1 403 .*denied by policy\n$",
		"CONNECT refused:80":   "^HTTP/1.1 502 ",
		"CONNECT offline:80":   "^HTTP/1.1 504 ",
		"CONNECT nas":          "^HTTP/1.1 400 ",
		"CONNECT nas:65536":    "^HTTP/1.1 400 ",
		"GET /":                "(?s)^HTTP/1.1 400 .*is a proxy",
		"GET https://nas/":     "^HTTP/1.1 400 ",
		"GET http://nas/" + strings.Repeat("a", 2*maxHandshake): "^HTTP/1.1 431 ",
		"CONNECT " + strings.Repeat("a", maxHandshake) + ":80":  "^HTTP/1.1 400 ",
	} {
		assert.Regexp(t, want, exchange(t, telling, line+" HTTP/1.1\r\nHost: x\r\n\r\nearly"), "%.40s", line)
	}
}

func TestPassword(t *testing.T) {
	guarded := telling
	guarded.Password = "se:same"
	connect := strings.TrimPrefix(byName("nas"), hello)
	for request, want := range map[string]string{
		byName("nas"): "\x05\xff",
		"\x05\x02\x00\x02\x01\x02me\x07se:same" + connect: "\x05\x02\x01\x00" + strings.TrimPrefix(answer(0), welcome) + "nas 80 ",
		"\x05\x01\x02\x01\x02me\x06se:sam" + connect:      "\x05\x02\x01\x01",
		"\x05\x01\x02\x01\x07se:same\x00" + connect:       "\x05\x02\x01\x01",
	} {
		assert.Equal(t, want, exchange(t, guarded, request), "%q", request)
	}
	ask := func(line, credentials string) string {
		return exchange(t, guarded, line+" HTTP/1.1\r\nHost: x\r\nProxy-Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(credentials))+"\r\n\r\n")
	}
	assert.Regexp(t, "^HTTP/1.1 200 ", ask("CONNECT nas:80", "me:se:same"))
	for _, line := range []string{"CONNECT nas:80", "GET http://nas/"} {
		for _, credentials := range []string{"", "me:", "se:same"} {
			assert.Regexp(t, "(?s)^HTTP/1.1 407 .*Proxy-Authenticate: Basic", ask(line, credentials))
		}
	}
}

func TestGuessesAreSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newServer(t.Context(), Config{Password: "sesame"}), time.Now()
		assert.False(t, s.admits(""))
		assert.True(t, s.admits("sesame"))
		assert.Zero(t, time.Since(began))
		var guessers sync.WaitGroup
		for range 20 {
			guessers.Go(func() { assert.False(t, s.admits("barley")) })
		}
		synctest.Wait()
		assert.True(t, s.admits("sesame"))
		assert.Equal(t, 20*guessPause, time.Since(began))
		guessers.Wait()
	})
}

type pipe struct{ net.Conn }

func (pipe) CloseWrite() error { return nil }

func TestSilentClientIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		began := time.Now()
		require.Error(t, newServer(t.Context(), telling).serve(t.Context(), pipe{near}))
		assert.Equal(t, handshakeTimeout+lingerTimeout, time.Since(began))
	})
}

func FuzzRequest(f *testing.F) {
	for request := range socksExchanges {
		f.Add(request)
	}
	f.Add("CONNECT nas:80 HTTP/1.1\r\n\r\n")
	f.Fuzz(func(t *testing.T, request string) {
		ended, cancel := context.WithCancel(t.Context()) // so wrong passwords cost no time
		cancel()
		open, guarded := newServer(ended, telling), newServer(ended, Config{Password: "x"})
		for _, speech := range []dialect{{request: open.readSOCKS}, {request: guarded.readSOCKS}, {request: open.readConnect}} {
			if req, err := speech.request(bufio.NewReader(strings.NewReader(request)), io.Discard); err != nil {
				assert.Empty(t, req)
			}
		}
	})
}
