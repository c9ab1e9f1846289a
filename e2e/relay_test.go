//go:build linux

package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestOnlyHTTPSGetsOut(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--relay-limit", "200Mbit/s")
	b := session.Join(l.Host("b", lab.Home))
	session.Invite = session.Host.Up("--host", "--listen-tcp", "443").Text
	a := session.Join(l.Host("a", lab.Web))
	a.AwaitPing(b.Self.IPv4)
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)

	session.Host.Restart()
	a.AwaitPing(b.Self.IPv4)
}

func TestAConnectionOutlivesTheLossOfUDP(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	a.AwaitDirect(b)
	b.ServeEcho(echoPort)
	conn, err := a.Dial(netip.AddrPortFrom(b.Self.IPv4, echoPort))
	require.NoError(t, err)
	defer conn.Close()

	a.Router.Machine.Nft("table inet noudp { chain c { type filter hook forward priority 0; meta l4proto udp drop; }; }")
	_, err = lab.Echo(conn, []byte("still here"))
	require.NoError(t, err)
	assert.True(t, lab.JSON[api.Status](a.Host, "status").Servers[0].TCP)
}

func TestTCPPortInUse(t *testing.T) {
	server := newLab(t).Host("server", lab.Public)
	server.Listen(6108)
	assertRefused(t, server.Tunneld("rendezvous"), `TCP port 6108.*in\s+use.*--listen-tcp`)
	assertRefused(t, server.Boot().Tunneld("up", "--host"), `TCP port 6108.*in\s+use.*--listen-tcp`)
}

func TestAProxyIsTheOnlyWayOut(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--listen-tcp", ":443")
	proxy, office := l.Host("proxy", lab.Public), l.Host("a", lab.Web)
	l.Cut(office, session.Host.Host)
	config := filepath.Join(proxy.Dir, "tinyproxy.conf")
	require.NoError(t, os.WriteFile(config, []byte("Port 443\nTimeout 600\nConnectPort 443\nBasicAuth me secret\n"), 0o600))
	proxy.Command("tinyproxy", "-d", "-c", config).Start().Await("the proxy to listen", func() bool {
		return proxy.Run("ss", "-Hltn", "sport", "443") != ""
	})
	at := netip.AddrPortFrom(proxy.Addr, 443).String()

	stranger := office.Router.Host("stranger")
	stranger.Env = append(stranger.Env, "HTTPS_PROXY=http://"+at)
	assertRefused(t, stranger.Boot().Tunneld("up", session.Invite), `proxy.*password`)

	office.Env = append(office.Env, "HTTPS_PROXY=http://me:secret@"+at)
	a, b := session.Join(office), session.Join(l.Host("b", lab.Home))
	a.AwaitPing(b.Self.IPv4)
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)

	exempt := l.Host("exempt", lab.Web)
	exempt.Env = append(exempt.Env, "HTTPS_PROXY=http://"+at, "NO_PROXY="+session.Host.Addr.String())
	session.Join(exempt).AwaitPing(a.Self.IPv4)
}

func TestRelayedTrafficOutlivesEitherServer(t *testing.T) {
	l := newLab(t)
	one, two := l.Host("one", lab.Public), l.Host("two", lab.Public)
	first, locator1 := one.Rendezvous()
	second, locator2 := two.Rendezvous()
	session := l.Host("a", lab.Random).Boot().HostSession("--rendezvous", locator1, "--rendezvous", locator2)
	a, b := session.Host, session.Join(l.Host("b", lab.Random))
	registered := func() bool {
		servers := slices.Concat(a.Status().Servers, b.Status().Servers)
		return len(servers) == 4 && servers[0].Connected && servers[1].Connected && servers[2].Connected && servers[3].Connected
	}
	l.Await("both to register with both", registered)
	b.AwaitPing(a.Self.IPv4)

	pings := b.StartPings(a.Self.IPv4, pingInterval)
	first.Kill()
	pings.AwaitReplies(50)
	one.Rendezvous()
	second.Kill()
	pings.AwaitReplies(50)
	t.Logf("%+v", pings.Stop())
	assert.Equal(t, api.PathRelay, b.Peer(a).Path)
}

func TestIPv6OnlyReachesIPv4OnlyByRelay(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{IPv6: true})
	session := hostOnServer(l)
	six, four := l.Host("six", lab.Home), l.Host("four", lab.Home)
	six.DropIPv4()
	four.Sysctl("ipv6/conf/eth0/disable_ipv6", "1")
	a, b := session.Join(six), session.Join(four)
	a.AwaitPing(b.Self.IPv4)
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)
	assert.Equal(t, api.PathRelay, a.Peer(b).Path)
}
