//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// The whole matrix runs on the simulated network. This has a pair for each method.
func TestHardNATsGoDirect(t *testing.T) {
	t.Parallel()
	for _, pair := range [][2]lab.Kind{
		{lab.Leaky, lab.Leaky},
		{lab.Leaky, lab.Sequential},
		{lab.Sequential, lab.Sequential},
		{lab.Home, lab.Random},
	} {
		t.Run(string(pair[0]+"-"+pair[1]), func(t *testing.T) {
			l := newLab(t)
			session := hostOnServer(l)
			a, b := session.Join(l.Host("a", pair[0])), session.Join(l.Host("b", pair[1]))
			a.AwaitDirect(b)
			b.ServeEcho(echoPort)
			echoMegabyte(t, a, b.Self.IPv4)
		})
	}
}

func TestTwoLayersOfNAT(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a := session.Join(l.Router("carrier", lab.Leaky).Router("home", lab.Leaky).Host("a"))
	b := session.Join(l.Host("b", lab.Leaky))
	a.AwaitDirect(b)
	assert.Equal(t, b.Public(), netip.MustParseAddrPort(awaitPath(l, a, b, api.PathDirect).Endpoint).Addr())
}

func TestStatusSaysWhyRandomNATsAreRelayed(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a, b := session.Join(l.Host("a", lab.Random)), session.Join(l.Host("b", lab.Random))
	const reason = "both NATs pick random ports; forward UDP 6107 on either router"
	l.Await("the reason", func() bool { return a.Ping(b.Self.IPv4) && a.Peer(b).Reason == reason })
	assert.Contains(t, a.Tunneld("status").Must(), "both NATs pick random ports")
}

func TestTCPOutlivesFaults(t *testing.T) {
	t.Parallel()
	for _, fault := range lab.Faults() {
		t.Run(fault.Name, func(t *testing.T) {
			l := newLab(t)
			pair := l.DirectPair()
			pair.B.ServeEcho(echoPort)
			conn, err := pair.A.Dial(netip.AddrPortFrom(pair.B.Self.IPv4, echoPort))
			require.NoError(t, err)
			defer conn.Close()

			fault.Cause(pair)
			pair.A.AwaitPing(pair.B.Self.IPv4)
			reply, err := lab.Echo(conn, []byte(plainText))
			require.NoError(t, err)
			assert.Equal(t, plainText, string(reply))
			l.Heal()
			pair.A.AwaitDirect(pair.B)
		})
	}
}

func TestNarrowPathCarriesFullPackets(t *testing.T) {
	l := newLab(t)
	pair := l.DirectPair()
	a, b := pair.A, pair.B
	b.Nft(`table inet narrow {
		chain in { type filter hook input priority 0; iifname "eth0" meta length > 1280 drop; }
		chain out { type filter hook output priority 0; oifname "eth0" meta length > 1280 drop; }
	}`)
	for _, n := range []*lab.Node{a, b} { // a filter sees a whole batch as one large packet
		n.Daemon.Stop()
		*n = *n.Boot("--no-gso", "--no-gro")
		n.Up()
	}
	b.ServeEcho(echoPort)
	for _, addr := range []netip.Addr{b.Self.IPv4, b.Self.IPv6} {
		l.Await("a full-size ping", func() bool { return a.PingSize(addr, 1420-48) })
		echoMegabyte(t, a, addr)
	}
}
