//go:build linux

package lab_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"tunneld/internal/testing/lab"
)

func TestMain(m *testing.M) {
	lab.Main(func() (status int) {
		goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.Cleanup(func(code int) { status = code }))
		return status
	})
}

// seenAs sends a datagram to a port of server, and returns its source there.
func seenAs(t *testing.T, client *net.UDPConn, server *lab.Host, port uint16) netip.AddrPort {
	t.Helper()
	conn := server.ListenUDP(port)
	defer conn.Close()
	send(t, client, netip.AddrPortFrom(server.Addr, port), "hello")
	_, from := receive(t, conn)
	return from
}

func send(t *testing.T, conn *net.UDPConn, to netip.AddrPort, text string) {
	t.Helper()
	_, err := conn.WriteToUDPAddrPort([]byte(text), to)
	require.NoError(t, err)
}

func receive(t *testing.T, conn *net.UDPConn) (string, netip.AddrPort) {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(lab.Patience)))
	buffer := make([]byte, 100)
	n, from, err := conn.ReadFromUDPAddrPort(buffer)
	require.NoError(t, err)
	return string(buffer[:n]), netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
}

func TestMapping(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	server := l.Host("server", lab.Public)
	ports := func(kind lab.Kind) (ports []uint16) {
		h := l.Host(string(kind), kind)
		client := h.ListenUDP(5000)
		for port := range uint16(4) {
			from := seenAs(t, client, server, 7000+port)
			assert.Equal(t, h.Public(), from.Addr())
			ports = append(ports, from.Port())
		}
		return ports
	}
	kept, counted := []uint16{5000, 5000, 5000, 5000}, []uint16{20000, 20001, 20002, 20003}
	for _, kind := range []lab.Kind{lab.Public, lab.Cone, lab.Home, lab.Leaky} {
		assert.Equal(t, kept, ports(kind), kind)
	}
	assert.Equal(t, counted, ports(lab.Sequential))
	assert.NotSubset(t, append(kept, counted...), ports(lab.Random))
}

func TestDatagramThatComesTooEarly(t *testing.T) {
	t.Parallel()
	for kind, want := range map[lab.Kind]struct {
		first     string
		keepsPort bool
	}{
		lab.Cone:  {"early", true},
		lab.Home:  {"reply", true},
		lab.Leaky: {"reply", false},
	} {
		t.Run(string(kind), func(t *testing.T) {
			l := lab.New(t, lab.Options{})
			server, h := l.Host("server", lab.Public), l.Host("h", kind)
			outside, inside := server.ListenUDP(7000), h.ListenUDP(5000)
			h.AwaitPing(server.Addr)

			send(t, outside, netip.AddrPortFrom(h.Public(), 5000), "early")
			h.AwaitPing(server.Addr) // the reply follows the datagram through the router
			send(t, inside, netip.AddrPortFrom(server.Addr, 7000), "request")
			_, from := receive(t, outside)
			send(t, outside, from, "reply")

			first, _ := receive(t, inside)
			assert.Equal(t, want.first, first)
			assert.Equal(t, want.keepsPort, from.Port() == 5000)
		})
	}
}

func TestWebPassesOnlyHTTPS(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	server, h := l.Host("server", lab.Public), l.Host("h", lab.Web)
	server.ServeEcho(443)
	conn, err := h.Dial(netip.AddrPortFrom(server.Addr, 443))
	require.NoError(t, err)
	defer conn.Close()
	reply, err := lab.Echo(conn, []byte("hello"))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(reply))
	assert.False(t, h.Ping(server.Addr))
}

func TestTwoLayersMovingAndRenumbering(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	server, carrier := l.Host("server", lab.Public), l.Router("carrier", lab.Sequential)
	h := carrier.Router("home", lab.Home).Host("h")
	client := h.ListenUDP(5000)
	assert.Equal(t, "192.168.2.10", h.Addr.String())
	assert.Equal(t, "198.18.2.2:20000", seenAs(t, client, server, 7000).String())

	carrier.Renumber()
	assert.Equal(t, "198.18.2.3:20000", seenAs(t, client, server, 7000).String())
	h.Move(l.Router("cafe", lab.Home))
	assert.Equal(t, "198.18.3.2:5000", seenAs(t, client, server, 7000).String())
	h.Move(nil)
	assert.Equal(t, "198.18.4.2:5000", seenAs(t, client, server, 7000).String())
}

func TestDelayIPv6AndCuts(t *testing.T) {
	t.Parallel()
	const rtt = 40 * time.Millisecond
	l := lab.New(t, lab.Options{RTT: rtt, IPv6: true})
	server, h := l.Host("server", lab.Public), l.Host("h", lab.Home)
	for _, addr := range []netip.Addr{server.Addr, server.Addr6} {
		h.AwaitPing(addr)
		assert.GreaterOrEqual(t, h.AwaitPing(addr), rtt)
		l.Cut(server, h)
		assert.False(t, h.Ping(addr))
		l.Heal()
		h.AwaitPing(addr)
	}
	assert.False(t, server.Ping(h.Addr6), "the router lets strangers in")

	h.DropIPv4()
	assert.False(t, h.Ping(server.Addr))
	pings := h.StartPings(server.Addr6, 5*time.Millisecond)
	pings.AwaitReplies(10)
	report := pings.Stop()
	assert.Equal(t, report.Sent, report.Answered)
}

func TestIsDirect(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	a, b, relay := l.Host("a", lab.Home), l.Host("b", lab.Public), l.Host("relay", lab.Public)
	neighbour := a.Router.Host("neighbour")
	l.Await("a direct path", func() bool { return l.IsDirect(a, b, b.Addr) })
	l.Await("a path within the LAN", func() bool { return l.IsDirect(a, neighbour, neighbour.Addr) })

	relay.Sysctl("ipv4/ip_forward", "1")
	relay.Nft(`table ip relay {
		chain in { type nat hook prerouting priority -100; dnat to %s; }
		chain out { type nat hook postrouting priority 100; masquerade; }
	}`, b.Addr)
	a.AwaitPing(relay.Addr)
	assert.False(t, l.IsDirect(a, b, relay.Addr))
}

func TestHostsAreSealed(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{IPv6: true})
	a, b := l.Host("a", lab.Public), l.Host("b", lab.Public)
	assert.Empty(t, l.Core.Run("ip", "route", "show", "default"))
	assert.Equal(t, "a\n", a.Run("uname", "-n"))
	require.Equal(t, "nameserver 127.0.0.1\n", a.Run("cat", "/etc/resolv.conf"))

	a.Run("touch", "/run/mark")
	assert.NotZero(t, b.Command("test", "-e", "/run/mark").Try().Status)
	assert.NoFileExists(t, "/run/mark")
}

func TestDetachedProcessesEndWithTheLab(t *testing.T) {
	t.Parallel()
	var pid int
	var dir string
	t.Run("lab", func(t *testing.T) {
		h := lab.New(t, lab.Options{}).Machine("h")
		dir = h.Dir
		// /proc is the machine's, so it gives the id as seen from outside.
		printed := h.Run("setsid", "--fork", "sh", "-c", "read pid _ </proc/self/stat; echo $pid; exec sleep 600 >&- 2>&-")
		_, err := fmt.Sscan(printed, &pid)
		require.NoError(t, err)
		require.DirExists(t, fmt.Sprint("/proc/", pid))
	})
	if dir == "" {
		t.Skip("no lab")
	}
	assert.NoDirExists(t, fmt.Sprint("/proc/", pid))
	assert.NoDirExists(t, dir)
}

func TestScriptCleansUpAfterAFailure(t *testing.T) {
	var steps []string
	ok := lab.Script(func(t lab.T) {
		t.Cleanup(func() { steps = append(steps, "first") })
		t.Cleanup(func() { steps = append(steps, "second") })
		lab.Scope(t, func(t lab.T) { t.Fatalf("this failure is expected") })
		steps = append(steps, "after")
	})
	assert.False(t, ok)
	assert.Equal(t, []string{"second", "first"}, steps)
}
