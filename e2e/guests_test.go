//go:build linux

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// A phone runs stock wireguard-go. Its Daemon is that, and its Self is read from
// the printed file.
type phone struct {
	*lab.Node
	config string
}

func addPhone(t *testing.T, l *lab.Lab, host *lab.Node, name string, flags ...string) phone {
	t.Helper()
	return startPhone(t, l.Host(name, lab.Home), host.Tunneld(append([]string{"guest", "add", name}, flags...)...).Must())
}

// startPhone does by hand what wg-quick would, which would prefer the kernel's WireGuard.
func startPhone(t *testing.T, h *lab.Host, config string) phone {
	t.Helper()
	p := phone{&lab.Node{Host: h}, config}
	file := filepath.Join(p.Dir, "wg0.conf")
	require.NoError(t, os.WriteFile(file, []byte(p.config), 0o600))
	p.Daemon = p.Command(lab.Build(t, "golang.zx2c4.com/wireguard"), "--foreground", "wg0").Start()
	p.Daemon.AwaitSocket("/var/run/wireguard/wg0.sock").Close()
	p.Command("wg", "setconf", "wg0", "/dev/stdin").Input(p.Run("wg-quick", "strip", file)).Must()
	addrs := p.field("Address")
	p.IP("addr add %s dev wg0\naddr add %s dev wg0 nodad\nlink set wg0 up mtu %s", addrs[0], addrs[1], p.field("MTU")[0])
	for _, network := range p.field("AllowedIPs") {
		if !strings.HasSuffix(network, "/0") {
			p.IP("route add %s dev wg0", network)
		} else if network == "0.0.0.0/0" {
			p.Run("wg", "set", "wg0", "fwmark", "51820")
			p.IP("route add default dev wg0 table 51820\nrule add not fwmark 51820 table 51820")
		}
	}
	p.Self = api.Member{Name: h.Name, IPv4: netip.MustParsePrefix(addrs[0]).Addr(), IPv6: netip.MustParsePrefix(addrs[1]).Addr()}
	return p
}

func (p phone) field(name string) []string {
	return strings.Split(regexp.MustCompile("(?m)^" + name + " = (.*)$").FindStringSubmatch(p.config)[1], ", ")
}

// The lab has no delay, so that members would make trains if they were let.
func TestGuestsReachMembersAndEachOther(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	session := hostOnServer(l)
	server, a := session.Host, session.Join(l.Host("a", lab.Home))
	edge := session.Join(l.Host("edge", lab.Public), "--metrics", metricsAt)
	one, two, far := addPhone(t, l, server, "one"), addPhone(t, l, server, "two"), addPhone(t, l, server, "far", "--via", "edge")
	message := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(message)
	for _, node := range []*lab.Node{server, a, one.Node, two.Node, far.Node} {
		node.ServeEcho(echoPort)
	}
	for _, pair := range [][2]*lab.Node{
		{a, far.Node}, {one.Node, server}, {server, one.Node}, {one.Node, a}, {one.Node, two.Node}, {far.Node, one.Node},
	} {
		for _, addr := range []netip.Addr{pair[1].Self.IPv4, pair[1].Self.IPv6} {
			pair[0].AwaitPing(addr)
			conn, err := pair[0].Dial(netip.AddrPortFrom(addr, echoPort))
			require.NoError(t, err)
			reply, err := lab.Echo(conn, message)
			require.NoError(t, err, "%s to %s", pair[0].Name, addr)
			require.True(t, bytes.Equal(message, reply), "the echo came back changed")
			require.NoError(t, conn.Close())
		}
	}

	tooLarge, listed := scrape(t, edge.Host)[`dropped_packets_total{layer="tunnel",reason="too_large"}`]
	assert.True(t, listed)
	assert.Zero(t, tooLarge, "a member sent a train to a guest")

	for _, from := range []*lab.Node{server, a} {
		for _, addr := range []netip.Addr{one.Self.IPv4, one.Self.IPv6} {
			l.Await("a large ping from "+from.Name, func() bool { return from.PingSize(addr, 1350) })
			assert.Contains(t, from.Run("ip", "route", "get", addr.String()), "mtu 1280")
		}
	}

	awaitName(l, a.Host, "one", one.Self.IPv4)
	assert.Regexp(t, `one +\S+ +guest [\d.]+:\d+`, server.Tunneld("status").Must())
	assert.Regexp(t, `one +\S+ +guest of server`, a.Tunneld("status").Must())
	assert.Regexp(t, `far .* guest of edge`, a.Tunneld("members").Must())
	assertRefused(t, a.Tunneld("ping", "one"), "guest of server.*ping "+one.Self.IPv4.String())

	one.IP("addr add %s/32 dev wg0", two.Self.IPv4)
	received := a.ListenUDP(echoPort)
	for _, source := range []netip.Addr{two.Self.IPv4, one.Self.IPv4} {
		one.IP("route replace %s dev wg0 src %s", a.Self.IPv4, source)
		_, err := one.ListenUDP(0).WriteToUDPAddrPort([]byte("hello"), netip.AddrPortFrom(a.Self.IPv4, echoPort))
		require.NoError(t, err)
	}
	require.NoError(t, received.SetDeadline(time.Now().Add(lab.Patience)))
	_, from, err := received.ReadFromUDPAddrPort(make([]byte, 16))
	require.NoError(t, err)
	assert.Equal(t, one.Self.IPv4, from.Addr().Unmap(), "a guest sent from another's address")
}

func TestAGuestIsHeldToThePolicyUntilItIsRemoved(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	server, a := session.Host, session.Join(l.Host("a", lab.Home))
	p, other := addPhone(t, l, server, "phone", "--tag", "mobile"), addPhone(t, l, server, "other")
	for _, to := range []*lab.Node{server, a, other.Node} {
		p.AwaitPing(to.Self.IPv4)
	}
	setPolicy(t, l, server, "[[allow]]\nfrom = ['tag:mobile']\nto = ['a']\nports = ['tcp:7000']\n"+
		"[[allow]]\nfrom = ['server']\nto = ['*']\nports = ['*']\n", a)
	a.ServeEcho(echoPort)
	echoMegabyte(t, p.Node, a.Self.IPv4)
	l.Await("a large ping under the policy", func() bool { return server.PingSize(p.Self.IPv6, 1350) })
	for _, pair := range [][2]*lab.Node{{p.Node, a}, {p.Node, server}, {p.Node, other.Node}, {a, p.Node}} {
		assert.False(t, pair[0].Ping(pair[1].Self.IPv4), "%s to %s", pair[0].Name, pair[1].Name)
	}

	server.Tunneld("policy", "clear").Must()
	p.AwaitPing(a.Self.IPv4)
	server.Tunneld("members", "remove", "phone").Must()
	assert.False(t, p.Ping(server.Self.IPv4))
	assert.False(t, p.Ping(a.Self.IPv4))
	other.AwaitPing(a.Self.IPv4)
	port := func() bool { return strings.Contains(server.Run("ss", "-uln"), ":6110 ") }
	require.True(t, port())
	server.Tunneld("members", "remove", "other").Must()
	l.Await("the guests' port to close", func() bool { return !port() })
}

func TestAGuestReachesOnlyApprovedSubnets(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	server, a := session.Host, session.Join(l.Host("a", lab.Home))
	p := addPhone(t, l, server, "phone")
	p.Run("wg", "set", "wg0", "peer", p.field("PublicKey")[0], "allowed-ips", "172.30.0.0/16")
	p.IP("route add 172.30.0.0/16 dev wg0")
	for i, router := range []*lab.Node{server, a} {
		addr := netip.AddrFrom4([4]byte{172, 30, byte(i), 1})
		subnet := netip.PrefixFrom(addr, 24).Masked().String()
		router.IP("addr add %s/32 dev lo", addr)
		router.Tunneld("routes", "offer", subnet).Must()
		assert.False(t, p.Ping(addr))
		server.Tunneld("routes", "approve", router.Name, subnet).Must()
		p.AwaitPing(addr)
	}
}

func TestAGuestOutlivesJunkAndItsGatewaysRestart(t *testing.T) {
	l := newLab(t)
	server, tap := hostOnServer(l).Host, l.Core.Tap()
	p := addPhone(t, l, server, "phone", "--endpoint", server.Addr.String()+":51820")
	p.AwaitPing(server.Self.IPv4)

	datagrams, log := junk(tap.Stop()), server.Daemon.Log()
	stranger := l.Host("stranger", lab.Public)
	conn := stranger.ListenUDP(0)
	for i, datagram := range datagrams {
		_, err := conn.WriteToUDPAddrPort(datagram, netip.MustParseAddrPort(p.field("Endpoint")[0]))
		require.NoError(t, err)
		if i%100 == 0 {
			p.AwaitPing(server.Self.IPv4)
		}
	}
	assert.Equal(t, log, server.Daemon.Log(), "a stranger can fill the log")

	// The phone sends nothing meanwhile, so it is the gateway that must call.
	server.Restart()
	assert.Less(t, server.AwaitPing(p.Self.IPv4), 10*time.Second)
	assert.True(t, server.Status().Peers[0].Online)

	files, err := filepath.Glob(filepath.Join(server.StateDir(), "*"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		assertLacksKey(t, content, p)
	}
}

func assertLacksKey(t *testing.T, content []byte, p phone) {
	t.Helper()
	text := p.field("PrivateKey")[0]
	key, err := base64.StdEncoding.DecodeString(text)
	require.NoError(t, err)
	for _, form := range []string{text, string(key), hex.EncodeToString(key)} {
		assert.False(t, bytes.Contains(content, []byte(form)), "the gateway has kept the guest's key")
	}
}
