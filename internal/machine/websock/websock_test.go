package websock

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// A world has a server that echoes, and a client.
type world struct {
	*testing.T
	net            *simnet.Net
	server, client *simnet.Host
	address        string
}

func simulate(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, net: simnet.New(1)}
		w.server, w.client = w.net.Host("server", simnet.Public), w.net.Host("client", simnet.Web)
		w.address = w.server.Addr().String() + ":443"
		server, err := Listen(w.server, ":443")
		require.NoError(t, err)
		defer server.Close()
		server.Start(func(c *Conn) {
			b := make([]byte, underlay.ReadSize)
			for n, segment, from, err := c.Read(b); err == nil; n, segment, from, err = c.Read(b) {
				_ = c.Write(b[:n], segment, from)
			}
		})
		test(w)
	})
}

func (w *world) dial() underlay.Conn {
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel() // which the stream outlives
	conn, err := Dialer{Network: w.client}.Dial(ctx, w.address)
	require.NoError(w, err)
	w.Cleanup(func() { conn.Close() })
	return conn
}

func frame(sender byte, size int) []byte {
	return append(wire.AppendRelayHeader(nil, wire.Tag{sender}), make([]byte, size)...)
}

func TestBatchesKeepTheirShape(t *testing.T) {
	simulate(t, func(w *world) {
		conn, b := w.dial(), make([]byte, underlay.ReadSize)
		for _, size := range []int{1, 1400, 1401, underlay.MaxBatch} {
			batch := bytes.Repeat([]byte{7}, size)
			require.NoError(w, conn.Write(batch, 1400, netip.AddrPort{}))
			n, segment, _, err := conn.Read(b)
			require.NoError(w, err)
			assert.Equal(w, batch, b[:n])
			assert.Equal(w, min(size, 1400), segment)
		}
	})
}

func TestAStalledStreamHoldsUpNeitherWriteNorClose(t *testing.T) {
	simulate(t, func(w *world) {
		conn, began := w.dial(), time.Now()
		w.net.Cut(w.client, w.server)
		for range 400 {
			require.NoError(w, conn.Write(frame(1, 60000), 1400, netip.AddrPort{}))
			synctest.Wait()
		}
		conn.Close()
		_, _, _, err := conn.Read(make([]byte, underlay.ReadSize))
		require.ErrorIs(w, err, net.ErrClosed)
		assert.Equal(w, began, time.Now())
	})
}

func TestFlushGivesUpOnAStalledStream(t *testing.T) {
	simulate(t, func(w *world) {
		conn, began := w.dial().(*Conn), time.Now()
		w.net.Cut(w.client, w.server)
		for range 400 {
			require.NoError(w, conn.Write(frame(1, 60000), 1400, netip.AddrPort{}))
			synctest.Wait()
		}
		conn.Flush()
		assert.Equal(w, flushTimeout, time.Since(began))
	})
}

func TestAHeavySenderStarvesNobody(t *testing.T) {
	q, heavy, light, hello := newQueue(), frame(1, 1400), frame(2, 100), []byte{byte(wire.TypeHelloBack), 9, 9}
	flood := func() {
		for range 2000 {
			q.push(heavy, len(heavy))
		}
	}
	flood()
	q.push(light, len(light))
	q.push(hello, len(hello))
	flood()
	assert.LessOrEqual(t, q.size, maxQueued)
	first := q.pop(nil)
	assert.True(t, bytes.Contains(first, light) && bytes.Contains(first, hello))
	for len(q.pop(nil)) > 0 {
		assert.GreaterOrEqual(t, q.size, 0)
	}
	assert.Zero(t, q.size)
}

func TestConnectionsAreBoundedInNumberAndTime(t *testing.T) {
	simulate(t, func(w *world) {
		w.net.SetLatency(time.Millisecond) // so that none times out meanwhile
		for range maxConnsPerSource {
			silent, err := w.client.DialTCP(w.Context(), w.address)
			require.NoError(w, err)
			defer silent.Close()
		}
		_, err := Dialer{Network: w.client}.Dial(w.Context(), w.address)
		require.Error(w, err)
		w.client = w.net.Host("other", simnet.Home)
		w.dial()
	})
	simulate(t, func(w *world) {
		silent, err := w.client.DialTCP(w.Context(), w.address)
		require.NoError(w, err)
		defer silent.Close()
		began := time.Now()
		_, _ = io.Copy(io.Discard, silent)
		assert.WithinDuration(w, began.Add(openTimeout), time.Now(), time.Second)
	})
}

func TestOtherRequestsMeetAnOrdinaryWebServer(t *testing.T) {
	simulate(t, func(w *world) {
		client := &http.Client{Transport: (&attempt{network: w.client}).transport()}
		response, err := client.Get("https://" + w.address)
		require.NoError(w, err)
		response.Body.Close()
		assert.Equal(w, http.StatusNotFound, response.StatusCode)
		assert.EqualValues(w, tls.VersionTLS13, response.TLS.Version)

		_, response, err = websocket.Dial(w.Context(), "wss://"+w.address+path, &websocket.DialOptions{
			HTTPClient: client, HTTPHeader: http.Header{"Cookie": {string(bytes.Repeat([]byte("x"), 2*maxHeader))}},
		})
		require.Error(w, err)
		assert.Equal(w, http.StatusRequestHeaderFieldsTooLarge, response.StatusCode)
		time.Sleep(time.Second) // the server lingers after a refusal
	})
}

func TestProxyErrorsArePlain(t *testing.T) {
	for status, want := range map[int]string{0: "HTTPS_PROXY or ALL_PROXY", 407: "name and password", 403: "--listen-tcp :443", 502: "cannot reach the rendezvous"} {
		simulate(t, func(w *world) {
			proxy := w.net.Host("proxy", simnet.Public)
			listener, err := proxy.ListenTCP(":443")
			require.NoError(w, err)
			defer listener.Close()
			go func() {
				conn, _ := listener.Accept()
				defer conn.Close()
				if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && status != 0 {
					fmt.Fprintf(conn, "HTTP/1.1 %d its own words\r\n\r\n", status)
				}
			}()
			at := &url.URL{Scheme: "http", Host: proxy.Addr().String() + ":443", User: url.UserPassword("me", "secret")}
			_, err = Dialer{Network: w.client, Proxy: http.ProxyURL(at)}.Dial(w.Context(), w.address)
			require.ErrorContains(w, err, want)
			assert.NotRegexp(w, "secret|own words", err.Error())
		})
	}
}

func TestRecordEncoding(t *testing.T) {
	assert.Equal(t, "\x00\x03\x00\x02abc", string(appendRecord(nil, []byte("abc"), 2)))
}

func FuzzReadRecord(f *testing.F) {
	for _, seed := range []string{"\x00\x03\x00\x02abc", "\x00\x01\x00\x00a", "\xff\xff\xff\xff", "\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := make([]byte, underlay.ReadSize)
		if n, segment, err := readRecord(bytes.NewReader(data), b); err == nil {
			assert.Positive(t, segment)
			assert.Equal(t, data[:recordSize(data)], appendRecord(nil, b[:n], segment))
		}
	})
}
