package member

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDialAndWhoIs(t *testing.T) {
	w := newWorld(t)
	a, b := w.join("a"), w.join("b")
	w.greet(b, "tcp", ":80")
	for _, host := range []string{"b", "B.tunnel.internal.", b.Self().IPv4.String(), b.Self().IPv6.String(), b.Self().ID.String()} {
		assert.Equal(t, "a", w.readAll(w.dial(a, "tcp", net.JoinHostPort(host, "80"))), host)
		assert.Equal(t, "b", w.readAll(w.dial(b, "tcp", net.JoinHostPort(host, "http"))), host)
	}
	assert.Equal(t, "b", w.readAll(w.dial(b, "tcp", ":80")))
	conn := w.dial(a, "tcp6", "b:80")
	assert.Equal(t, "a", w.readAll(conn))
	assert.Equal(t, netip.AddrPortFrom(b.Self().IPv6, 80).String(), conn.RemoteAddr().String())

	forward, err := a.node.Load().Forward.Dial(t.Context(), "b", 80)
	require.NoError(t, err)
	assert.Equal(t, "a", w.readAll(forward), "a forward must come from its caller")

	for _, m := range []*Member{a, b} {
		assert.ErrorIs(t, errorOf(m.Dial(t.Context(), "tcp", "b:81")), syscall.ECONNREFUSED)
	}
	assert.ErrorIs(t, errorOf(a.Dial(t.Context(), "tcp", "192.0.2.1:80")), syscall.ENETUNREACH)
	assert.ErrorContains(t, errorOf(a.Dial(t.Context(), "unix", "b:80")), "unknown network")
	assert.ErrorContains(t, errorOf(a.Dial(t.Context(), "tcp6", b.Self().IPv4.String()+":80")), "version of IP")
	var unknown *net.DNSError
	require.ErrorAs(t, errorOf(a.Dial(t.Context(), "tcp", "nobody:80")), &unknown)
	assert.True(t, unknown.IsNotFound)
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	assert.True(t, os.IsTimeout(errorOf(a.Dial(late, "tcp", "b:80"))))
	assert.Error(t, errorOf(a.WhoIs(nil)))
	assert.Error(t, errorOf(a.WhoIs(&net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)})))
}

func TestListen(t *testing.T) {
	w := newWorld(t)
	m := w.host
	free := w.greet(m, "tcp", ":0")
	assert.Equal(t, "host", w.readAll(w.dial(m, "tcp", free.Addr().String())))
	assert.ErrorIs(t, errorOf(m.Listen("tcp4", free.Addr().String())), syscall.EADDRINUSE)
	require.NoError(t, free.Close())
	assert.ErrorIs(t, errorOf(free.Accept()), net.ErrClosed)
	w.greet(m, "tcp", free.Addr().String())

	w.greet(m, "tcp6", ":80")
	assert.ErrorIs(t, errorOf(m.Dial(t.Context(), "tcp4", "host:80")), syscall.ECONNREFUSED)
	assert.ErrorIs(t, errorOf(m.Listen("tcp", ":80")), syscall.EADDRINUSE)
	w.greet(m, "tcp4", ":80")
	assert.ErrorIs(t, errorOf(m.Listen("tcp", "127.0.0.1:81")), syscall.EADDRNOTAVAIL)
	for _, bad := range [][2]string{{"udp", ":81"}, {"tcp", "81"}, {"tcp", ":65536"}, {"tcp5", ":81"}} {
		assert.Error(t, errorOf(m.Listen(bad[0], bad[1])), bad)
	}
}

func TestAConnectionFailsAsPackageNetWould(t *testing.T) {
	w := newWorld(t)
	a := w.join("a")
	listener, err := w.host.Listen("tcp", ":80")
	require.NoError(t, err)
	conn, b := w.dial(a, "tcp", "host:80"), make([]byte, 1)
	require.NoError(t, conn.SetReadDeadline(time.Now()))
	assert.ErrorIs(t, errorOf(conn.Read(b)), os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetReadDeadline(time.Time{}))

	accepted, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	assert.Equal(t, io.EOF, errorOf(accepted.Read(b)))
	go conn.Close()
	assert.ErrorIs(t, errorOf(conn.Read(b)), net.ErrClosed)
	assert.ErrorIs(t, errorOf(conn.Write(b)), net.ErrClosed)
}

func TestUDP(t *testing.T) {
	w := newWorld(t)
	a := w.join("a")
	server, err := w.host.ListenPacket("udp", ":53")
	require.NoError(t, err)
	require.NoError(t, server.SetDeadline(time.Now().Add(patience)))
	assert.ErrorIs(t, errorOf(w.host.ListenPacket("udp", ":53")), syscall.EADDRINUSE)
	buffer, message := make([]byte, 4096), strings.Repeat("x", 3000)
	for _, from := range []*Member{a, w.host} {
		for _, network := range []string{"udp", "udp6"} {
			conn := w.dial(from, network, "host:53")
			require.NoError(t, errorOf(io.WriteString(conn, message)))
			n, sender, err := server.ReadFrom(buffer)
			require.NoError(t, err, network)
			assert.Equal(t, conn.LocalAddr().String(), sender.String())
			who, err := w.host.WhoIs(sender)
			require.NoError(t, err)
			assert.Equal(t, from.Self(), who)
			require.NoError(t, errorOf(server.WriteTo(buffer[:n], sender)))
			n, err = conn.Read(buffer)
			require.NoError(t, err)
			assert.Equal(t, message, string(buffer[:n]))
		}
	}
	assert.ErrorIs(t, errorOf(server.WriteTo(buffer, new(net.TCPAddr))), syscall.EINVAL)
	go w.host.Close()
	_, _, err = server.ReadFrom(buffer)
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestUDPFailsAsPackageNetWould(t *testing.T) {
	w := newWorld(t)
	a, host := w.join("a"), w.host.Self()
	for network, other := range map[string]netip.Addr{"udp4": host.IPv6, "udp6": host.IPv4} {
		conn := w.dial(a, network, "host:53")
		require.NoError(t, errorOf(conn.Write([]byte("x"))))
		assert.ErrorIs(t, errorOf(conn.Read(make([]byte, 1))), syscall.ECONNREFUSED, network)

		socket, err := a.ListenPacket(network, ":0")
		require.NoError(t, err)
		assert.ErrorIs(t, errorOf(socket.WriteTo(nil, &net.UDPAddr{IP: other.AsSlice(), Port: 53})), syscall.EAFNOSUPPORT, network)
	}
}

func TestHTTPClient(t *testing.T) {
	w := newWorld(t)
	listener, err := w.host.Listen("tcp", ":80")
	require.NoError(t, err)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }))
	}()
	reply, err := w.join("a").HTTPClient().Get("http://host/")
	require.NoError(t, err)
	assert.Equal(t, "host", w.readAll(reply.Body))
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	w := newWorld(t)
	a := w.join("a")
	listener, err := w.host.Listen("tcp", ":80")
	require.NoError(t, err)
	message := strings.Repeat("x", 50_000)
	require.NoError(t, errorOf(io.WriteString(w.dial(a, "tcp", "host:80"), message)))
	require.NoError(t, a.Close())
	conn, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	assert.Len(t, w.readAll(conn), len(message))
}
