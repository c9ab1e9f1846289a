//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/proxy"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const socksAddress = "127.0.0.1:1080"

// serveCaller answers HTTP on port 80 with the caller's address.
func serveCaller(h *lab.Host) {
	server := http.Server{ReadHeaderTimeout: lab.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr())
	})}
	listener := h.Listen(80)
	go func() { _ = server.Serve(listener) }() // until the lab closes it
}

func curlSOCKS(h *lab.Host, host string) *lab.Command {
	return h.Command("curl", "-sS", "--proxy", "socks5h://"+socksAddress, "http://"+host)
}

func curlConnect(h *lab.Host, host string) *lab.Command {
	return h.Command("curl", "-sS", "--proxytunnel", "--proxy", "http://"+socksAddress, "http://"+host)
}

func assertSOCKSReply(t *testing.T, h *lab.Host, host string, code int) {
	t.Helper()
	assert.Contains(t, curlSOCKS(h, host).Try().Stderr, fmt.Sprintf("(%d)\n", code), host)
}

// assertEchoesToTheEnd half-closes conn before it has all of the echo.
func assertEchoesToTheEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	message := bytes.Repeat([]byte(plainText), 1<<16)
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(message)
		written <- errors.Join(err, conn.(*net.TCPConn).CloseWrite())
	}()
	reply, err := io.ReadAll(conn)
	require.NoError(t, errors.Join(err, <-written))
	assert.True(t, bytes.Equal(message, reply), "the echo came back changed")
}

type hostDialer struct{ *lab.Host }

func (h hostDialer) Dial(_, address string) (net.Conn, error) {
	return h.Host.Dial(netip.MustParseAddrPort(address))
}

// ordinaryUser gives nobody a home on h, and no variable of tunneld's.
func ordinaryUser(t *testing.T, h *lab.Host) (home string, tunneld func(...string) *lab.Command) {
	if !lab.HasOtherUsers() {
		t.Skip("a user namespace has no second user")
	}
	home = filepath.Join(h.Dir, "u")
	require.NoError(t, errors.Join(os.Mkdir(home, 0o700), os.Chown(home, 65534, 65534)))
	return home, func(args ...string) *lab.Command {
		env := h.Env
		defer func() { h.Env = env }()
		h.Env = []string{"HOME=" + home}
		return h.Tunneld(args...).AsNobody()
	}
}

func TestAnOrdinaryUserJoinsInUserspace(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	nas := session.Join(l.Host("nas", lab.Home))
	serveCaller(nas.Host)
	nas.ServeEcho(echoPort)
	h := l.Host("laptop", lab.Home)
	home, tunneld := ordinaryUser(t, h)
	h.ListenUDP(6107) // as the machine's own daemon would
	before := h.NetworkState()

	assertRefused(t, tunneld("up", session.Invite), "`tunneld up --userspace INVITE`")
	assert.Contains(t, tunneld("up", "--userspace", "--socks", "1080", session.Invite).Must(), "socks5h://"+socksAddress)
	var status api.Status
	require.NoError(t, json.Unmarshal([]byte(tunneld("status", "--json").Must()), &status))
	assert.True(t, status.Userspace)
	folder, err := os.Stat(filepath.Join(home, ".local/state/tunneld"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), folder.Mode().Perm())

	self := status.Self
	nas.AwaitPing(self.IPv4)
	nas.AwaitPing(self.IPv6)
	tunneld("ping", "nas", "-c", "1").Must()
	for _, name := range []string{"nas", "NAS.Tunnel.Internal.", nas.Self.IPv4.String()} {
		assert.Equal(t, self.IPv4.String(), curlSOCKS(h, name).Must())
		assert.Equal(t, self.IPv4.String(), curlConnect(h, name).Must())
	}
	assert.Equal(t, self.IPv6.String(), curlSOCKS(h, "["+nas.Self.IPv6.String()+"]").Must())

	socks, err := proxy.SOCKS5("tcp", socksAddress, nil, hostDialer{h})
	require.NoError(t, err)
	conn, err := socks.Dial("tcp", fmt.Sprintf("nas:%d", echoPort))
	require.NoError(t, err)
	assertEchoesToTheEnd(t, conn)

	serveCaller(h)
	assertSOCKSReply(t, h, "nas:81", 5)
	assertSOCKSReply(t, h, "laptop", 5)
	assertSOCKSReply(t, h, "nobody", 4)
	assertSOCKSReply(t, h, "localhost", 4)
	assertSOCKSReply(t, h, "127.0.0.1", 3)
	assertSOCKSReply(t, h, h.Addr.String(), 3)
	assert.Equal(t, before, h.NetworkState())

	nas.Daemon.Kill()
	assertSOCKSReply(t, h, "nas", 4)
}

func TestUpResumesAUsersOwnDaemon(t *testing.T) {
	h := newLab(t).Host("laptop", lab.Public)
	home, tunneld := ordinaryUser(t, h)
	daemon := tunneld("daemon", "--userspace").Start()
	daemon.AwaitSocket(filepath.Join(home, ".local/state/tunneld/tunneld.sock")).Close()
	tunneld("up", "--host", "--socks", "1080").Must()
	tunneld("expose", "8080:80").Must()
	require.Zero(t, daemon.Stop())

	assertRefused(t, tunneld("status"), "start one with `tunneld up`")
	tunneld("down").Must()
	assert.Contains(t, tunneld("up").Must(), "in userspace mode")
	serveCaller(h)
	assert.Equal(t, "127.0.0.1", curlSOCKS(h, "laptop:8080").Must())

	tunneld("leave").Must()
	tunneld("up", "--host").Must()
	assertSOCKSReply(t, h, "laptop:8080", 5)
	tunneld("up", "--socks", "off").Must()
	assert.Equal(t, 7, curlSOCKS(h, "laptop").Try().Status, "curl could connect")
}

func TestAProxyOnAllOfIPv4StaysOffIPv6(t *testing.T) {
	l := newLab(t)
	a := hostOnServer(l).Join(l.Host("a", lab.Home), "--userspace", "--socks", "0.0.0.0:1080")
	conn, err := a.Dial(netip.MustParseAddrPort(socksAddress))
	require.NoError(t, err)
	conn.Close()
	_, err = a.Dial(netip.MustParseAddrPort("[::1]:1080"))
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestExpose(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a := session.Join(l.Host("a", lab.Home))
	b := session.Join(l.Host("b", lab.Home), "--userspace", "--socks", socksAddress)
	b.ServeEcho(echoPort + 1)
	a.AwaitPing(b.Self.IPv4)
	assertRefused(t, a.Tunneld("expose", "80"), "no need")
	assertRefused(t, a.Tunneld("up", "--userspace"), "not in userspace mode")
	assertRefused(t, b.Tunneld("expose", "1080"), "act as this machine")
	assertClosed := func(port uint16) {
		t.Helper()
		_, err := a.Dial(netip.AddrPortFrom(b.Self.IPv4, port))
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		assertRefused(t, a.Tunneld("nc", "b", fmt.Sprint(port)), "refused.*tunneld expose")
	}
	assertClosed(echoPort)

	b.Tunneld("expose", "7000:7001").Must()
	b.Tunneld("expose", "81").Must()
	b.Restart()
	assert.Equal(t, []api.Exposure{{Port: 81, LocalPort: 81}, {Port: 7000, LocalPort: 7001}}, lab.JSON[api.Exposed](b.Host, "expose", "list").Ports)
	for _, addr := range []netip.Addr{b.Self.IPv4, b.Self.IPv6} {
		conn, err := a.Dial(netip.AddrPortFrom(addr, echoPort))
		require.NoError(t, err)
		assertEchoesToTheEnd(t, conn)
	}
	assert.Equal(t, plainText, a.Tunneld("nc", "b", "7000").Input(plainText).Must())
	assertClosed(echoPort + 1)
	assertClosed(81)

	setPolicy(t, l, session.Host, echoRule, a, b)
	assertRefused(t, session.Host.Tunneld("nc", "b", "7000"), "policy")
	assertSOCKSReply(t, b.Host, "a", 2)

	conn, err := a.Dial(netip.AddrPortFrom(b.Self.IPv4, echoPort))
	require.NoError(t, err)
	defer conn.Close()
	_, err = lab.Echo(conn, []byte(plainText))
	require.NoError(t, err)
	b.Tunneld("expose", "remove", "7000").Must()
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	assertClosed(echoPort)
}

func TestTheProxyLeadsOnlyWhereTheTunnelDoes(t *testing.T) {
	for name, flags := range map[string][]string{"interface": nil, "userspace": {"--userspace"}} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			gate, site := l.Host("server", lab.Public), l.Host("site", lab.Public)
			serveLAN(gate, site.Addr)
			session := gate.Boot().HostSession()
			server := session.Host
			a := session.Join(l.Host("a", lab.Home), append(flags, "--socks", socksAddress)...)
			serveCaller(server.Host)
			serveCaller(site)
			assert.Equal(t, a.Self.IPv4.String(), curlConnect(a.Host, "server").Must())
			assertSOCKSReply(t, a.Host, site.Addr.String(), 3)
			viaServer := func() bool { return curlSOCKS(a.Host, site.Addr.String()).Try().Stdout == server.Addr.String() }

			server.Tunneld("routes", "offer", site.Addr.String(), "exit").Must()
			server.Tunneld("routes", "approve", "server", site.Addr.String(), "exit").Must()
			l.Await("the subnet to be reached", viaServer)
			server.Tunneld("routes", "withdraw", site.Addr.String()).Must()
			l.Await("the subnet to go", func() bool { return strings.Contains(curlSOCKS(a.Host, site.Addr.String()).Try().Stderr, "(3)") })

			a.Tunneld("exit-node", "server").Must()
			assert.True(t, viaServer())
			assert.Equal(t, server.Addr.String(), curlSOCKS(a.Host, "www.example").Must())
			serveCaller(a.Host)
			assertSOCKSReply(t, a.Host, "127.0.0.1", 3)
			assertSOCKSReply(t, a.Host, a.Addr.String(), 3)
		})
	}
}
