//go:build linux

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func awaitNotice(l *lab.Lab, n *lab.Node, text string) {
	l.Await(n.Name+"'s status to say "+text, func() bool { return strings.Contains(strings.Join(n.Status().Notices, "\n"), text) })
}

func awaitTunnelRoute(l *lab.Lab, n *lab.Node, to netip.Addr) {
	l.Await("a route into the tunnel", func() bool { return strings.Contains(n.Run("ip", "route", "get", to.String()), "tunnel0") })
}

func TestBesideAWiderRoute(t *testing.T) {
	for name, route := range map[string]string{
		"main table":  "route add 10.0.0.0/8 dev eth0",
		"other table": "route add 10.0.0.0/8 dev eth0 table 52\nrule add priority 5270 lookup 52",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			server, h := l.Host("server", lab.Public), l.Host("a", lab.Home)
			server.IP("%s", route)
			h.IP("%s", route)
			before := h.NetworkState()
			session := server.Boot().HostSession()
			a := session.Join(h)
			a.AwaitPing(session.Host.Self.IPv4)
			assert.Contains(t, a.Run("ip", "route", "get", "10.1.2.3"), "eth0")
			assert.Contains(t, examine(t, h, 0)[api.TopicRoutes].Text, "10.0.0.0/8")
			assert.Empty(t, a.Status().Notices)

			a.Restart()
			a.AwaitPing(session.Host.Self.IPv4)
			a.Tunneld("down").Must()
			assert.Equal(t, before, h.NetworkState())
		})
	}
}

// The LAN's gateway has the address of the host, and a stranger that of b.
func TestLANThatOverlapsTheRange(t *testing.T) {
	for name, bits := range map[string]int{"narrower": 24, "equal": 16, "wider": 8} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			session := hostOnServer(l, "--range", "10.201.0.0/16")
			host := session.Host.Self
			a, b := session.Join(l.Host("a", lab.Home)), session.Join(l.Host("b", lab.Home))
			a.AwaitPing(b.Self.IPv4)
			cafe, stranger := a.Router.Machine, a.Router.Host("stranger")
			stranger.IP("addr add %s/%d dev eth0\naddr add 10.201.0.4/%[2]d dev eth0", b.Self.IPv4, bits)
			cafe.IP("addr add %s/%d dev lan", host.IPv4, bits)
			own := netip.MustParseAddr("10.201.0.200")
			if bits == 8 {
				own = netip.MustParseAddr("10.1.0.200")
			}
			a.Sysctl("ipv4/conf/all/rp_filter", "1")
			a.IP("addr add %s/%d dev eth0\nroute replace default via %s dev eth0 src %s", own, bits, host.IPv4, a.Addr)

			awaitNotice(l, a, "10.201.0.1 does not lead to server: that address is this machine's gateway. Reach it at "+host.IPv6.String())
			assert.Equal(t, a.Self.IPv4, seenFrom(t, a.Host, b.Listen(80), b.Self.IPv4))
			assert.Equal(t, own, seenFrom(t, a.Host, cafe.Listen(80), host.IPv4))
			a.AwaitPing(session.Host.Addr)
			examine(t, a.Host, 1)

			late := session.Join(l.Host("late", lab.Public))
			awaitTunnelRoute(l, a, late.Self.IPv4)
			assert.Equal(t, a.Self.IPv4, seenFrom(t, a.Host, late.Listen(80), late.Self.IPv4))

			down := stateWhenDown(a)
			assert.NotContains(t, down, "metric 6107")
			assert.Equal(t, a.Self.IPv4, seenFrom(t, a.Host, b.Listen(81), b.Self.IPv4), "after coming up on that LAN")

			a.IP("route replace default via 192.168.1.1\naddr del %s/%d dev eth0", own, bits)
			l.Await("the overlap to be forgotten", func() bool {
				return len(a.Status().Notices) == 0 && !strings.Contains(a.NetworkState(), "metric 6107")
			})
			assert.Equal(t, a.Self.IPv4, seenFrom(t, a.Host, session.Host.Listen(80), host.IPv4))
		})
	}
}

func TestAnotherVPNTakesEverything(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	a.IP("route add default via 192.168.1.1 table 52\nrule add priority 5270 lookup 52")
	awaitTunnelRoute(l, a, b.Self.IPv4)
	a.AwaitPing(b.Self.IPv4)
	a.IP("route flush table 52")
	l.Await("our rule to go", func() bool { return !strings.Contains(a.Run("ip", "rule"), "61:") })
}

// The gateway is asked for by address alone, after members have their routes.
func TestLateDefaultRouteStaysOutOfTheTunnel(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--range", "10.201.0.0/16")
	a := session.Join(l.Host("a", lab.Home))
	a.IP("addr add 10.201.0.200/24 dev eth0")
	awaitNotice(l, a, "overlaps this machine's network 10.201.0.0/24")
	assert.Contains(t, a.Run("ip", "route", "get", "10.201.0.1"), "tunnel0")
	a.IP("route replace default via 10.201.0.1")
	assert.Contains(t, a.Run("ip", "route", "show", "default"), "dev eth0")
}

func TestOverlapsThatCannotBeMended(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	a.IP("route add %s dev eth0", b.Self.IPv4)
	awaitNotice(l, a, "does not lead to b: that address is taken by another program's route")
	a.IP("route del %s dev eth0\naddr add %[1]s/24 dev eth0", b.Self.IPv4)
	awaitNotice(l, a, "does not lead to b: that address is this machine's address on another interface")
	a.IP("route add default via %s dev eth0 metric 9", a.Self.IPv4)
	awaitNotice(l, a, "is also this machine's gateway")
}
