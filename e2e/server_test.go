//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestOutsideRendezvousAndItsRestart(t *testing.T) {
	l := newLab(t)
	server := l.Host("server", lab.Public)
	process, locator := server.Rendezvous()
	session := l.Host("a", lab.Home).Boot().HostSession("--rendezvous", locator)
	a, b := session.Host, session.Join(l.Host("b", lab.Home))
	b.AwaitDirect(a)

	pings := b.StartPings(a.Self.IPv4, pingInterval)
	process.Kill()
	pings.AwaitReplies(50)
	_, again := server.Rendezvous()
	assert.Equal(t, locator, again)

	late := l.Host("late", lab.Home).Boot()
	l.Await("a join after the restart", func() bool { return late.Tunneld("up", session.Invite).Try().Status == 0 })
	late.AwaitPing(a.Self.IPv4)
	late.AwaitPing(b.Self.IPv4)
	report := pings.Stop()
	assert.Equal(t, report.Sent, report.Answered, "the direct path noticed")
}

func TestDirectAndConnectNeedNoRendezvous(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--direct")
	assert.NotContains(t, session.Host.Run("ss", "-ltun"), ":6108")
	a, b := session.Join(l.Host("a", lab.Random)), session.Join(l.Host("b", lab.Public))
	a.AwaitDirect(session.Host)

	l.Await("a to learn of b", func() bool { return a.Peer(b).Name == "b" })
	a.Tunneld("connect", "b", netip.AddrPortFrom(b.Addr, 6107).String()).Must()
	a.AwaitDirect(b)

	session.Host.Daemon.Kill()
	a.Restart()
	a.AwaitDirect(b)
}

func TestHostBehindNATIsToldThatItsInviteStaysOnTheLAN(t *testing.T) {
	home := newLab(t).Router("home", lab.Home)
	host := home.Host("a").Boot()
	assert.Regexp(t, `(?s)(LAN|local network).*--(advertise|rendezvous)`, host.Tunneld("up", "--host").Must())

	invite := lab.JSON[api.Invite](host.Host, "invite")
	assert.True(t, invite.LANOnly)
	neighbour := home.Host("b").Boot()
	neighbour.Up(invite.Text)
	neighbour.AwaitPing(host.Status().Self.IPv4)
}
