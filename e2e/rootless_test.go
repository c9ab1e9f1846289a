//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/client"
	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// socksEcho sends datagrams through the proxy with PySocks, and prints the size of each echo.
const socksEcho = `
import socket, socks, sys
s = socks.socksocket(socket.AF_INET, socket.SOCK_DGRAM)
s.set_proxy(socks.SOCKS5, "127.0.0.1", 1080, True, "me", sys.argv[1])
s.settimeout(10)
for size in 0, 1, 1200, 9000:
    s.sendto(b"x" * size, (sys.argv[2], 7000))
    print(len(s.recv(65535)), end=" ")
`

func serveUDPEcho(h *lab.Host) {
	socket := h.ListenUDP(echoPort)
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, from, err := socket.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteToUDPAddrPort(buffer[:n], from) // the sender sees a loss
		}
	}()
}

// echoUDP returns why a datagram that needs several packets did not come back.
func echoUDP(h *lab.Host, addr netip.Addr) error {
	var conn net.Conn
	h.Must(func() (err error) {
		conn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, echoPort)))
		return err
	})
	defer conn.Close()
	_, err := lab.Echo(conn, make([]byte, 4000))
	return err
}

// joinAsNobody runs a userspace member as an ordinary user.
func joinAsNobody(t *testing.T, h *lab.Host, args ...string) (self api.Member, tunneld func(...string) *lab.Command) {
	_, tunneld = ordinaryUser(t, h)
	var result api.UpResult
	require.NoError(t, json.Unmarshal([]byte(tunneld(append([]string{"up", "--userspace", "--json"}, args...)...).Must()), &result))
	return result.Self, tunneld
}

func TestUDPAndHTTPWithoutRoot(t *testing.T) {
	const password = "open:sesame"
	l := newLab(t)
	session := hostOnServer(l)
	nas, h := session.Host, l.Host("laptop", lab.Home)
	file := filepath.Join(h.Dir, "password")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff"+password+"\r\n"), 0o644))
	self, tunneld := joinAsNobody(t, h, "--socks", "1080", "--socks-password-file", file, session.Invite)
	serveCaller(nas.Host)
	serveUDPEcho(nas.Host)
	serveUDPEcho(h)
	nas.AwaitPing(self.IPv4)

	tunneld("up", "--socks", "1080").Must() // which keeps the password
	for _, way := range [][]string{{"--proxy", "socks5h://" + socksAddress}, {"--proxy", socksAddress}, {"--proxytunnel", "--proxy", socksAddress}} {
		curl := func(flags ...string) *lab.Command {
			return h.Command("curl", append(append(flags, way...), "-fsS", "http://server", "http://server.tunnel.internal")...)
		}
		assert.Equal(t, strings.Repeat(self.IPv4.String(), 2), curl("--proxy-user", "me:"+password).Must(), way)
		assert.Empty(t, curl("--proxy-user", "me:guess").Try().Stdout, way)
		assert.Empty(t, curl().Try().Stdout, way)
	}
	assert.Equal(t, self.IPv4.String(), h.Run("curl", "-fsS", "--proxy-anyauth", "--proxy-user", "me:"+password, "--proxy", socksAddress, "http://server"))
	assert.NotContains(t, tunneld("status", "--json").Must()+tunneld("status").Must(), "sesame")
	assert.Equal(t, "0 1 1200 9000", strings.TrimSpace(h.Run("/usr/bin/python3", "-c", socksEcho, password, "server")))

	assert.ErrorIs(t, echoUDP(nas.Host, self.IPv4), syscall.ECONNREFUSED)
	tunneld("expose", "udp:7000").Must()
	assert.NoError(t, echoUDP(nas.Host, self.IPv4))
	assert.NoError(t, echoUDP(nas.Host, self.IPv6))
	assert.Equal(t, "0 1 1200 9000", strings.TrimSpace(h.Run("/usr/bin/python3", "-c", socksEcho, password, "laptop")))
	flow, err := client.Client{Socket: fmt.Sprintf("/proc/%d/root%s", nas.Daemon.PID(), api.DefaultSocket)}.DialUDP(t.Context(), client.DialRequest{Peer: "laptop", Port: echoPort})
	require.NoError(t, err)
	defer flow.Close()
	require.NoError(t, flow.SetDeadline(time.Now().Add(time.Minute)))
	for _, size := range []int{0, 1, 9000} {
		_, err = flow.Write(make([]byte, size))
		require.NoError(t, err)
		n, err := flow.Read(make([]byte, 1<<16))
		require.NoError(t, err)
		assert.Equal(t, size, n)
	}
	assertRefused(t, tunneld("expose", "remove", "7000"), "not exposed")
	tunneld("expose", "remove", "udp:7000").Must()
	assert.ErrorIs(t, echoUDP(nas.Host, self.IPv4), syscall.ECONNREFUSED)

	// A forward from the member with an interface, and one back, lead to its own name server.
	startDnsmasq(nas.Host, officeAddr, "--port=5300")
	assert.Contains(t, tunneld("expose", "UDP:53:5301").Must(), "udp:53")
	var forward *lab.Process
	for _, command := range []*lab.Command{tunneld("forward", "udp:5301", "server:5300"), nas.Tunneld("forward", "udp:5302", "laptop:53")} {
		forward = command.Start()
		forward.Await("the forward", func() bool { return strings.Contains(forward.Log(), "Forwarding") })
	}
	ask := func() string { return dig(nas.Host, "@127.0.0.1", "-p", "5302", "printer.lan") }
	assert.Equal(t, officeAddr.String(), ask())
	nas.Tunneld("policy", "set", policyFile(t, "[[allow]]\nfrom = ['*']\nto = ['*']\nports = ['tcp:53']\n")).Must()
	assert.NotEqual(t, officeAddr.String(), ask())
	assert.Contains(t, forward.Log(), "denied by policy")
	assert.Zero(t, forward.Stop())
}

func TestARouterWithoutRoot(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{RTT: 10 * time.Millisecond, IPv6: true})
	session := hostOnServer(l)
	a, site, printer := session.Join(l.Host("a", lab.Home)), l.Host("site", lab.Public), l.Router("office", lab.Home).Host("printer")
	gate := printer.Router.Host("gate")
	printer.IP("addr add %s/24 dev eth0\naddr add %s/64 dev eth0\naddr add 192.168.60.9/24 dev eth0", officeAddr, officeAddr6)
	ownPublic := netip.MustParseAddr("198.51.100.77")
	gate.IP("addr add 192.168.50.2/24 dev eth0\naddr add fd50::2/64 dev eth0\naddr add 192.168.60.2/24 dev eth0\naddr add %s dev eth0", ownPublic)
	serveLAN(gate, site.Addr)
	for _, h := range []*lab.Host{printer, site, gate} {
		serveCaller(h)
		serveUDPEcho(h)
	}
	printer.ServeEcho(echoPort)
	before := gate.NetworkState()
	_, tunneld := joinAsNobody(t, gate, session.Invite)
	caller := func(to netip.Addr) string {
		return a.Command("curl", "-sm3", fmt.Sprint("http://", netip.AddrPortFrom(to, 80))).Try().Stdout
	}

	assertRefused(t, tunneld("routes", "offer", officeLAN, "--no-nat"), "--no-nat needs a network interface")
	tunneld("routes", "offer", officeLAN, officeLAN6, "exit").Must()
	tunneld("routes", "offer", "192.168.60.0/24", "--as", "172.20.1.0/24").Must()
	session.Host.Tunneld("routes", "approve", "gate", officeLAN, officeLAN6, "172.20.1.0/24", "exit").Must()
	l.Await("the subnet to be reached", func() bool { return caller(officeAddr) == "192.168.50.2" })
	assert.Equal(t, "fd50::2", caller(officeAddr6))
	mapped := netip.MustParseAddr("172.20.1.9")
	assert.Equal(t, "192.168.60.2", caller(mapped))
	assert.Contains(t, tunneld("status").Must(), "ping_group_range")
	gate.Sysctl("ipv4/ping_group_range", "65534 65534")
	assert.NotContains(t, tunneld("status").Must(), "ping_group_range")
	for _, addr := range []netip.Addr{officeAddr, officeAddr6, mapped} {
		assert.NoError(t, echoUDP(a.Host, addr), addr)
		assert.True(t, a.Ping(addr), addr)
		conn, err := a.Dial(netip.AddrPortFrom(addr, echoPort))
		require.NoError(t, err)
		assertEchoesToTheEnd(t, conn)
		_, err = a.Dial(netip.AddrPortFrom(addr, 81))
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
	assert.False(t, a.Ping(officeAddr6.Next()), "the router answered for a machine that is not there")

	a.Tunneld("exit-node", "gate").Must()
	assert.Equal(t, gate.Public().String(), caller(site.Addr))
	assert.NoError(t, echoUDP(a.Host, site.Addr))
	assert.True(t, a.Ping(site.Addr))
	assert.Equal(t, site.Addr.String(), dig(a.Host, "www.example"))
	assert.Empty(t, caller(ownPublic), "the exit led to itself")
	assert.Empty(t, caller(netip.MustParseAddr("192.168.60.9")), "the exit led to its LAN")

	setPolicy(t, l, session.Host, "[[allow]]\nfrom = ['a']\nto = ['"+officeLAN+"']\nports = ['tcp:7000']\n", a)
	assert.Empty(t, caller(officeAddr))
	conn, err := a.Dial(netip.AddrPortFrom(officeAddr, echoPort))
	require.NoError(t, err)
	defer conn.Close()
	a.Nft("table inet test { chain out { type filter hook output priority 0; tcp flags == ack drop; }; }")
	halfOpen, err := a.Dial(netip.AddrPortFrom(officeAddr, echoPort))
	require.NoError(t, err)
	defer halfOpen.Close()
	tunneld("routes", "withdraw", officeLAN).Must()
	l.Await("the connections to the LAN to end", func() bool { return gate.Run("ss", "-Htn", "dst", officeAddr.String(), "dport", "7000") == "" })
	assert.Equal(t, before, gate.NetworkState())
}
