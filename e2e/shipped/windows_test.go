//go:build linux

package shipped

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestWindowsBuildUnderWine(t *testing.T) {
	w := newWorld(t)
	s := w.install("pc").boot().user()
	s.enter = append(s.enter, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=")
	s.run("mkdir .wine && wineserver --persistent && wine wineboot --init >wineboot.log 2>&1")
	t.Cleanup(func() { s.run("wineserver --kill") }) // or its programs hold up the shutdown
	t.Run("local API", func(t *testing.T) {
		tests := s.command("wine /built/api.test.exe -test.v -test.timeout=1m -test.run '^Test(Pipe|SocketFile|SocketIsServed)'").Try()
		t.Log(tests.Stdout)
		assert.Zero(t, tests.Status, tests.Stderr)
	})

	s.host.Through(slices.Concat(s.enter, []string{"wine", "/built/tunneld.exe"})...)
	pc, linux := &lab.Node{Host: s.host}, w.Join(w.atHome("linux"))
	assert.Contains(t, pc.Tunneld("version").Must(), "windows/amd64")
	daemon := s.command("echo $$ >daemon.pid && exec wine /built/tunneld.exe daemon --userspace").Start()
	daemon.Await("the local API", func() bool { return pc.Tunneld("status").Try().Status == 0 })
	pc.Up("--socks", "1080", w.Invite)
	linux.AwaitPing(pc.Self.IPv4)
	linux.AwaitPing(pc.Self.IPv6)
	pc.Tunneld("ping", "linux", "-c", "1").Must()

	t.Log("the proxy and exposed ports")
	serveEchoes(pc.Host, 7001)
	pc.Tunneld("expose", "7000:7001").Must()
	pc.Tunneld("expose", "udp:7000:7001").Must()
	assertReachable := func() {
		t.Helper()
		linux.AwaitPing(pc.Self.IPv4)
		for _, scheme := range []string{"socks5h", "http"} {
			s.run("curl -fsS --proxy " + scheme + "://127.0.0.1:1080 http://staging:8080/api.test.exe | cmp - /built/api.test.exe")
		}
		assertEchoes(t, linux.Host, netip.AddrPortFrom(pc.Self.IPv4, 7000))
	}
	assertReachable()

	t.Log("forward, each way")
	serveEchoes(linux.Host, 7001)
	for from, to := range map[*lab.Node]string{pc: "linux:7001", linux: pc.Self.Name + ":7000"} {
		for _, protocol := range []string{"", "udp:"} {
			forward := from.Tunneld("forward", protocol+"7002", to).Start()
			forward.Await("its port", func() bool { return strings.Contains(forward.Log(), "127.0.0.1:7002") })
		}
		assertEchoes(t, from.Host, netip.MustParseAddrPort("127.0.0.1:7002"))
	}

	t.Log("a file and a folder, there and back")
	linux.Run("sh", "-ec", "mkdir -p photos/2026 && head -c 3000000 /dev/urandom >photos/2026/été.jpg && echo hello >'a note.txt'")
	for _, name := range []string{"a note.txt", "photos"} {
		receive := pc.Tunneld("receive", "inbox").Start()
		linux.Tunneld("send", name, "user@"+pc.Self.Name).Must()
		require.Zero(t, receive.Wait(), receive.Log())
		receive = linux.Tunneld("receive", "back").Start()
		pc.Tunneld("send", `inbox\`+name, "linux").Must()
		require.Zero(t, receive.Wait(), receive.Log())
		linux.Run("diff", "-r", name, "back/"+name)
	}
	linux.AwaitDirect(pc)
	t.Log(pc.Tunneld("status").Must(), pc.Tunneld("doctor").Try().Stdout)

	t.Log("killed, and started again by `up`")
	s.run("kill -KILL $(cat daemon.pid)")
	daemon.Wait()
	s.run("wine /built/tunneld.exe up >up.log 2>&1 || { cat up.log; exit 1; }") // Wine's children would hold a pipe open
	assert.Equal(t, pc.Self.ID, lab.JSON[api.Status](s.host, "status").Self.ID)
	assertReachable()

	pc.Tunneld("leave").Must()
	w.Await("it to have left", func() bool { return w.member(pc.Self.Name).Name == "" })
}

// serveEchoes sends back what comes to port, by TCP or UDP.
func serveEchoes(h *lab.Host, port uint16) {
	h.ServeEcho(port)
	conn := h.ListenUDP(port)
	go func() {
		datagram := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFrom(datagram)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(datagram[:n], from) // the caller sees what went wrong
		}
	}()
}

// assertEchoes sends a megabyte by TCP, and a datagram by UDP.
func assertEchoes(t *testing.T, from *lab.Host, to netip.AddrPort) {
	t.Helper()
	for network, lines := range map[string]int{"tcp": 1 << 16, "udp": 50} {
		var conn net.Conn
		from.Must(func() (err error) {
			conn, err = net.Dial(network, to.String())
			return err
		})
		message := bytes.Repeat([]byte("seventeen bytes.\n"), lines)
		reply, err := lab.Echo(conn, message)
		conn.Close()
		assert.NoError(t, err, network)
		assert.True(t, bytes.Equal(message, reply), "the echo by %s came back changed", network)
	}
}
