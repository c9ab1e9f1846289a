package proxy

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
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

// exchange sends everything at once, half-closes, and returns all that comes back.
func exchange(t *testing.T, request string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan struct{})
	go func() { Serve(t.Context(), listener, dialTeller, slog.New(slog.DiscardHandler)); close(done) }()
	t.Cleanup(func() { <-done })
	client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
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
		assert.Equal(t, want, exchange(t, request), "%q", request)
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
		"GET http://nas/":      "(?s)^HTTP/1.1 501 .*socks5h",
		"CONNECT " + strings.Repeat("a", maxHandshake) + ":80": "^HTTP/1.1 400 ",
	} {
		assert.Regexp(t, want, exchange(t, line+" HTTP/1.1\r\nHost: x\r\n\r\nearly"), "%.40s", line)
	}
}

type pipe struct{ net.Conn }

func (pipe) CloseWrite() error { return nil }

func TestSilentClientIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		began := time.Now()
		require.Error(t, serve(t.Context(), pipe{near}, dialTeller))
		assert.Equal(t, handshakeTimeout+lingerTimeout, time.Since(began))
	})
}

func FuzzRequest(f *testing.F) {
	for request := range socksExchanges {
		f.Add(request)
	}
	f.Add("CONNECT nas:80 HTTP/1.1\r\n\r\n")
	f.Fuzz(func(t *testing.T, request string) {
		for _, speech := range []dialect{{request: readSOCKS}, {request: readConnect}} {
			if host, _, err := speech.request(bufio.NewReader(strings.NewReader(request)), io.Discard); err != nil {
				assert.Empty(t, host)
			}
		}
	})
}
