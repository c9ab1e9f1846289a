//go:build linux

package e2e

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestTwoHomesGoDirect(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	a.AwaitDirect(b)
	peer := awaitPath(l, a, b, api.PathDirect)
	assert.Equal(t, netip.AddrPortFrom(b.Public(), 6107).String(), peer.Endpoint)
	assert.Equal(t, "b", peer.Name)
	assert.Contains(t, a.Tunneld("ping", "b").Must(), "direct")

	b.ServeEcho(echoPort)
	for _, addr := range []netip.Addr{b.Self.IPv4, b.Self.IPv6} {
		a.AwaitPing(addr)
		tap := l.Core.Tap()
		echoMegabyte(t, a, addr)
		assertSealed(t, tap)
	}
	peer = a.Peer(b)
	assert.Greater(t, min(peer.RxBytes, peer.TxBytes), uint64(2<<20))
}

func TestNeighboursStayOnTheirLAN(t *testing.T) {
	l := newLab(t)
	session, home := hostOnServer(l), l.Router("home", lab.Home)
	a, b := session.Join(home.Host("a")), session.Join(home.Host("b"))
	a.AwaitDirect(b)
	assert.Equal(t, netip.AddrPortFrom(b.Addr, 6107).String(), awaitPath(l, a, b, api.PathDirect).Endpoint)
}

func TestFirstPacketIsHeld(t *testing.T) {
	_, a, b := twoHomes(newLab(t))
	report := a.StartPings(b.Self.IPv4, time.Hour).Stop()
	assert.Equal(t, 1, report.Answered)
}

func TestRelayCarriesTrafficWhenThePathIsCut(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	a.AwaitDirect(b)

	l.Cut(a.Host, b.Host)
	a.AwaitPing(b.Self.IPv4)
	assert.False(t, a.IsDirect(b))
	assert.NotEmpty(t, awaitPath(l, a, b, api.PathRelay).Reason)
	b.ServeEcho(echoPort)
	tap := l.Core.Tap()
	echoMegabyte(t, a, b.Self.IPv4)
	assertSealed(t, tap)
}

func TestNothingIsLostInTheMoveFromRelayToDirect(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	l.Cut(a.Host, b.Host)
	a.AwaitPing(b.Self.IPv4)
	awaitPath(l, a, b, api.PathRelay)

	pings := a.StartPings(b.Self.IPv4, pingInterval)
	pings.AwaitReplies(10)
	l.Heal()
	a.AwaitDirect(b)
	pings.AwaitReplies(10)
	report := pings.Stop()
	assert.Equal(t, report.Sent, report.Answered)
}

func TestIPv4WorksWhereIPv6IsTurnedOff(t *testing.T) {
	l := newLab(t)
	session, h := hostOnServer(l), l.Host("a", lab.Home)
	h.Sysctl("ipv6/conf/all/disable_ipv6", "1")
	session.Join(h).AwaitDirect(session.Host)
}

func TestPacketWithAnotherSourceIsDropped(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	a.AwaitDirect(b)
	b.Nft(`table ip seen { chain in { type filter hook prerouting priority 0; ip saddr %s icmp type echo-request counter; }; }`,
		session.Host.Self.IPv4)

	a.Nft(`table ip pose { chain out { type nat hook postrouting priority 100; ip daddr %s snat to %s; }; }`,
		b.Self.IPv4, session.Host.Self.IPv4)
	assert.False(t, a.Ping(b.Self.IPv4))
	a.Nft("delete table ip pose")
	a.AwaitPing(b.Self.IPv4)
	assert.Contains(t, b.Run("nft", "list", "table", "ip", "seen"), "packets 0 ")
}
