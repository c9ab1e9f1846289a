//go:build linux

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// assertUpRefused checks that an `up` fails with an error that matches pattern,
// and changes nothing.
func assertUpRefused(t *testing.T, n *lab.Node, pattern string, args ...string) {
	t.Helper()
	network, before := n.NetworkState(), n.Status()
	assertRefused(t, n.Tunneld(append([]string{"up"}, args...)...), pattern)
	after := n.Status()
	assert.Equal(t, network, n.NetworkState())
	assert.Equal(t, before.State, after.State)
	assert.Equal(t, before.Session, after.Session)
}

func TestBadInvites(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	brief := lab.JSON[api.Invite](session.Host.Host, "invite", "--ttl", "1s")
	used := session.Host.Invite("--uses", "1")
	l.Host("first", lab.Home).Boot().Up(used)
	n, good := l.Host("second", lab.Home).Boot(), session.Invite
	half := len(good) / 2

	assertUpRefused(t, n, "cut (off|short)|incomplete", good[:half])
	assertUpRefused(t, n, "mistyped|damaged", good[:half]+mistype(good[half])+good[half+1:])
	assertUpRefused(t, n, "used", used)
	l.Await("the invite to expire", func() bool { return time.Now().After(brief.Expires) })
	assertUpRefused(t, n, "expired", brief.Text)

	n.Up(" \"" + good[:half] + "\r\n  " + good[half:] + "\"\n")
	n.AwaitPing(session.Host.Self.IPv4)
}

func mistype(letter byte) string {
	if strings.EqualFold(string(letter), "a") {
		return "b"
	}
	return "a"
}

func TestUnreachableServer(t *testing.T) {
	l := newLab(t)
	session, n := hostOnServer(l), l.Host("a", lab.Home).Boot()
	l.Cut(n.Host, session.Host.Host)
	assertUpRefused(t, n, session.Host.Addr.String(), session.Invite)
	l.Heal()
	assert.Equal(t, api.StateUp, n.Up(session.Invite).State)
}

func TestUnreachableHost(t *testing.T) {
	l := newLab(t)
	_, locator := l.Host("server", lab.Public).Rendezvous()
	session := l.Host("a", lab.Home).Boot().HostSession("--rendezvous", locator)
	session.Host.Daemon.Kill()
	assertUpRefused(t, l.Host("b", lab.Home).Boot(), "host", session.Invite)
}

func TestUpIntoAnotherSession(t *testing.T) {
	l := newLab(t)
	session, other := hostOnServer(l), l.Host("other", lab.Public).Boot().HostSession()
	n := session.Join(l.Host("a", lab.Home))
	assertUpRefused(t, n, "already.*session", other.Invite)
	assertUpRefused(t, n, "already.*session", "--host")
	n.AwaitPing(session.Host.Self.IPv4)
}

func TestSecondDaemon(t *testing.T) {
	n := hostOnServer(newLab(t)).Host
	assertRefused(t, n.Tunneld("daemon"), "already|another")
	assert.Equal(t, api.StateUp, n.Status().State)
}

// In these the error may come from the daemon that `up` starts, or from its API.
func TestMachineThatCannotHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil   func(*lab.Host)
		pattern string
	}{
		"node port in use":   {func(h *lab.Host) { h.ListenUDP(6107) }, "6107.*in use"},
		"server port in use": {func(h *lab.Host) { h.ListenUDP(6108) }, "6108.*in use"},
		"no TUN device":      {func(h *lab.Host) { h.Run("mount", "-t", "tmpfs", "none", "/dev/net") }, "/dev/net/tun"},
		"name taken":         {func(h *lab.Host) { h.IP("link add tunnel0 type bridge") }, "tunnel0.*--interface"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newLab(t).Host("a", lab.Public)
			c.spoil(h)
			before := h.NetworkState()
			assertRefused(t, h.Tunneld("up", "--host"), c.pattern)
			assert.Equal(t, before, h.NetworkState())
		})
	}
}

func TestRootWithoutNetAdmin(t *testing.T) {
	h := newLab(t).Host("a", lab.Public)
	assertRefused(t, h.Command("setpriv", "--bounding-set=-net_admin", lab.Binary(t), "up", "--host"), "CAP_NET_ADMIN")
}

func TestOrdinaryUserMayOnlyLook(t *testing.T) {
	l := newLab(t)
	if !lab.HasOtherUsers() {
		t.Skip("a user namespace has no second user")
	}
	assertRefused(t, l.Host("bare", lab.Public).Tunneld("up", "--host").AsNobody(), "sudo|root")

	n := hostOnServer(l).Host
	assert.Contains(t, n.Tunneld("status").AsNobody().Must(), n.Self.IPv4.String())
	for _, change := range []string{"down", "invite", "up"} {
		assertRefused(t, n.Tunneld(change).AsNobody(), "sudo|root")
	}
	assert.Equal(t, api.StateUp, n.Status().State)
}
