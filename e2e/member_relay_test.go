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

// awaitVia sends traffic until both ends say that it goes through a relay.
func awaitVia(l *lab.Lab, a, b, relay *lab.Node) {
	l.Await("a path via "+relay.Name, func() bool {
		return a.Ping(b.Self.IPv4) && a.Peer(b).Via == relay.Name && b.Peer(a).Via == relay.Name
	})
}

func awaitRelays(l *lab.Lab, count int, nodes ...*lab.Node) {
	for _, n := range nodes {
		l.Await(n.Name+" to hear of the relays", func() bool { return len(lab.JSON[api.Relays](n.Host, "relays").Relays) == count })
	}
}

func TestAMemberRelaysWithTheServerDead(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	hub := session.Join(l.Host("hub", lab.Public), "--userspace")
	a, b := session.Join(l.Host("a", lab.Random)), session.Join(l.Host("b", lab.Random))
	a.AwaitPing(b.Self.IPv4)
	assert.Contains(t, a.Tunneld("doctor").Try().Stdout, "relays add hub")

	added := lab.JSON[api.Relays](session.Host.Host, "relays", "add", "hub")
	assert.Empty(t, added.Notices)
	assert.Equal(t, []netip.AddrPort{netip.AddrPortFrom(hub.Addr, 6107)}, added.Relays[0].Addresses)
	assert.Contains(t, session.Host.Tunneld("relays", "add", "hub", "--json").Must(), `"changed": false`)
	assert.Regexp(t, `relay +hub +addresses`, session.Host.Tunneld("log").Must())
	awaitRelays(l, 1, a, b)
	session.Host.Daemon.Kill()
	awaitVia(l, a, b, hub)
	assert.Contains(t, a.Tunneld("status").Must(), "relay via hub")
	assert.Equal(t, "hub", lab.JSON[api.Pong](a.Host, "ping", "b", "-c", "1").Via)

	tap := hub.Tap()
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)
	assertSealed(t, tap)
	assert.Greater(t, hub.Status().Relaying.Bytes, uint64(2<<20))

	hub.Tunneld("set", "--relay-limit", "64kbit/s").Must()
	hub.Restart()
	assert.EqualValues(t, 8000, hub.Status().Relaying.Limit)
	pings := a.StartPings(b.Self.IPv4, pingInterval)
	l.Await("the limit to drop some", func() bool { return hub.Status().Relaying.Dropped > 0 })
	assert.Contains(t, hub.Tunneld("status").Must(), "Its limit of 64kbit/s has dropped")
	hub.Tunneld("set", "--relay-limit", "none").Must()
	pings.AwaitReplies(10)
	assert.Zero(t, hub.Status().Relaying.Dropped)
}

func TestTheHostRelaysWithNoRendezvous(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--direct")
	host := session.Host
	a, b := session.Join(l.Host("a", lab.Random)), session.Join(l.Host("b", lab.Random))
	assertRefused(t, a.Tunneld("relays", "add", "server"), "only the session's host")
	host.Tunneld("relays", "add", "server").Must()
	awaitVia(l, a, b, host)

	host.Tunneld("members", "remove", "b").Must()
	l.Await("b to be cut off", func() bool { return !b.Ping(a.Self.IPv4) })
	carried := host.Status().Relaying.Packets
	assert.False(t, b.Ping(a.Self.IPv4))
	assert.Equal(t, carried, host.Status().Relaying.Packets)
}

func TestTheNearestMemberRelaysUntilItIsKilled(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	office := l.Router("office", lab.Cone)
	near, far := session.Join(office.Host("near")), session.Join(l.Host("far", lab.Public))
	a, b := session.Join(office.Host("a")), session.Join(l.Host("b", lab.Random))
	a.Nft("table inet apart { chain c { type filter hook output priority 0; ip daddr %s drop; }; }", b.Router.Machine.Addr)
	for _, relay := range []*lab.Node{far, near} {
		session.Host.Tunneld("relays", "add", relay.Name).Must()
	}
	awaitVia(l, a, b, near)

	pings := a.StartPings(b.Self.IPv4, pingInterval)
	pings.AwaitReplies(10)
	near.Daemon.Kill()
	pings.AwaitReplies(50)
	report := pings.Stop()
	assert.Less(t, report.Sent-report.Answered, 500)
	require.Equal(t, api.PathRelay, a.Peer(b).Path)
	assert.NotEqual(t, "near", a.Peer(b).Via)
}

func TestReleaseGoesOnBesideAMemberRelay(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release lab.Release) {
		l := newLab(t)
		_, locator := l.Host("server", lab.Public).Running(release).Rendezvous()
		session := l.Host("host", lab.Public).Boot().HostSession("--rendezvous", locator)
		old, a := session.Join(l.Host("old", lab.Random).Running(release)), session.Join(l.Host("a", lab.Random))
		assertRefused(t, session.Host.Tunneld("relays", "add", "old"), "too old to relay")
		session.Host.Tunneld("relays", "add", "host").Must()
		session.Host.Tunneld("members", "rename", "host", "hub").Must()
		l.Await("the old member to take later entries", func() bool { return old.Peer(session.Host).Name == "hub" })
		old.Restart()
		old.AwaitPing(a.Self.IPv4)
		a.AwaitPing(old.Self.IPv4)
		assert.Empty(t, a.Peer(old).Via)
	})
}
