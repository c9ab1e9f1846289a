//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func levelOf(n *lab.Node) api.Level { return lab.JSON[api.Level](n.Host, "level") }

func upgrade(t *testing.T, n *lab.Node) {
	t.Helper()
	assert.Zero(t, n.Daemon.Stop())
	n.Running(lab.Today)
	n.Restart()
}

func statusSays(n *lab.Node, text string) bool {
	return strings.Contains(strings.Join(strings.Fields(n.Tunneld("status").Must()), " "), text)
}

func awaitStatusSays(l *lab.Lab, n *lab.Node, text string) {
	l.Await(fmt.Sprintf("the status of %s to say %q", n.Name, text), func() bool { return statusSays(n, text) })
}

func TestReleaseIsNamedUntilItIsUpgraded(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		server := l.Host("server", lab.Public).Running(old)
		process, locator := server.Rendezvous()
		session := l.Host("host", lab.Home).Running(old).Boot().HostSession("--rendezvous", locator)
		host, early := session.Host, session.Join(l.Host("early", lab.Home))
		late := session.Join(l.Host("late", lab.Home).Running(old))
		awaitOld := func(names ...string) {
			l.Await(fmt.Sprint("the old members to be ", names), func() bool { return slices.Equal(levelOf(host).OldMembers, names) })
		}

		upgrade(t, host)
		awaitOld("late")
		refused := host.Tunneld("admins", "add", "early").Try()
		assert.Regexp(t, `too old for it: late, the server .*`+server.Addr.String()+`.*Nothing was changed`, refused.Stderr)
		assert.Equal(t, 1, levelOf(host).Level)
		late.AwaitPing(early.Self.IPv4)

		// A member that is upgraded while the host is off is heard when the host is back.
		assert.Zero(t, host.Daemon.Stop())
		upgrade(t, late)
		process.Stop()
		server.Running(lab.Today).Rendezvous()
		host.Restart()
		awaitOld()
		host.Tunneld("admins", "add", "early").Must()
		l.Await("the new level to spread", func() bool { return levelOf(late).Level == 2 })
		late.AwaitPing(early.Self.IPv4)
	})
}

func TestReleaseIsShutOutByForce(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		t.Run("with a server", func(t *testing.T) { shutOut(t, old) })
		t.Run("without", func(t *testing.T) { shutOut(t, old, "--direct") })
	})
}

func shutOut(t *testing.T, old lab.Release, hosting ...string) {
	l := newLab(t)
	session := l.Host("host", lab.Public).Boot().HostSession(hosting...)
	host, fresh := session.Host, session.Join(l.Host("fresh", lab.Public))
	a, b := session.Join(l.Host("a", lab.Public).Running(old)), session.Join(l.Host("b", lab.Public).Running(old))
	for _, to := range []*lab.Node{b, fresh, host} {
		a.AwaitPing(to.Self.IPv4)
	}

	host.Tunneld("level", "2", "--force").Must()
	l.Await("the new level to spread", func() bool { return levelOf(fresh).Level == 2 })
	awaitStatusSays(l, a, "so it denies all traffic. Upgrade tunneld here")
	awaitStatusSays(l, b, "so it denies all traffic. Upgrade tunneld here")
	assert.False(t, a.Ping(b.Self.IPv4), "old nodes stop trusting each other")
	assert.False(t, fresh.Ping(a.Self.IPv4))
	fresh.AwaitPing(host.Self.IPv4)
	assert.True(t, statusSays(host, "Shut out, as too old for the session's level 2: a, b."))
	assert.Contains(t, fresh.Tunneld("nc", "a", "22").Try().Stderr, "the tunneld on a is too old for the session")

	invite, joiner := host.Invite(), l.Host("joiner", lab.Public).Running(old).Boot()
	assert.Contains(t, joiner.Tunneld("up", invite).Try().Stderr, "this version of tunneld is too old for the session")
	upgrade(t, joiner)
	joiner.Up(invite) // which has one use

	upgrade(t, a)
	a.AwaitPing(fresh.Self.IPv4)
	assert.Equal(t, a.Self, a.Status().Self)
	awaitStatusSays(l, host, "level 2: b.")
	l.Await("the upgraded member to follow", func() bool { return levelOf(a).Level == 2 })

	assert.Zero(t, a.Daemon.Stop())
	assert.Contains(t, a.Running(old).Tunneld("daemon").Try().Stderr, "written by a newer version of tunneld")
	a.Running(lab.Today)
	a.Restart()
	a.AwaitPing(fresh.Self.IPv4)
}

// An old member that is off during the step gets the warning from the server, if that
// still has it. If not, only the refusals keep it out.
func TestReleaseThatMissedTheStepIsRefused(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		server := l.Host("server", lab.Public)
		process, locator := server.Rendezvous()
		session := l.Host("host", lab.Public).Boot().HostSession("--rendezvous", locator)
		host, fresh := session.Host, session.Join(l.Host("fresh", lab.Public))
		warned, unwarned := session.Join(l.Host("warned", lab.Public).Running(old)), session.Join(l.Host("unwarned", lab.Public).Running(old))
		fresh.ServeEcho(echoPort)
		unwarned.AwaitDirect(fresh)
		assert.Zero(t, warned.Daemon.Stop())
		assert.Zero(t, unwarned.Daemon.Stop())
		host.Tunneld("level", "2", "--force").Must()
		l.Await("the new level to spread", func() bool { return levelOf(fresh).Level == 2 })

		warned.Restart()
		awaitStatusSays(l, warned, "so it denies all traffic")
		assert.Zero(t, warned.Daemon.Stop())

		process.Stop()
		server.Rendezvous()
		l.Await("the server to be refilled", func() bool { return host.Peer(fresh).Online && host.Status().Servers[0].Connected })
		unwarned.Restart()
		awaitStatusSays(l, unwarned, "bring it and this machine to the same version of tunneld")
		assert.Contains(t, unwarned.Tunneld("nc", "fresh", fmt.Sprint(echoPort)).Try().Stderr,
			"the tunneld on unwarned is too old for the session, which is at level 2; upgrade it there")
		assert.False(t, unwarned.Ping(fresh.Self.IPv4))
		assert.False(t, fresh.Ping(unwarned.Self.IPv4))

		invite := host.Invite()
		assert.Zero(t, host.Daemon.Stop())
		assert.Contains(t, l.Host("joiner", lab.Public).Running(old).Boot().Tunneld("up", invite).Try().Stderr, "same version of tunneld")

		upgrade(t, unwarned)
		unwarned.AwaitPing(fresh.Self.IPv4)
	})
}

func TestReleaseServerIsReportedAsTooOld(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		server := l.Host("server", lab.Public).Running(old)
		process, locator := server.Rendezvous()
		session := l.Host("host", lab.Home).Boot().HostSession("--rendezvous", locator)
		host, a := session.Host, session.Join(l.Host("a", lab.Home))
		const tooOld = "is too old for the session, which is at level 2"
		assert.False(t, statusSays(a, "too old"))

		host.Tunneld("level", "2", "--force").Must()
		for _, n := range []*lab.Node{host, a} {
			awaitStatusSays(l, n, tooOld)
		}
		assert.Contains(t, a.Tunneld("doctor", "--json").Try().Stdout, tooOld)

		process.Stop()
		server.Running(lab.Today).Rendezvous()
		l.Await("the notice to go", func() bool { return !statusSays(a, tooOld) && host.Status().Servers[0].Connected })
		session.Join(l.Host("late", lab.Home)).AwaitPing(a.Self.IPv4)
	})
}

func TestReleaseBackupIsRestoredAtLevel2(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		_, locator := l.Host("server", lab.Public).Rendezvous()
		session := l.Host("host", lab.Home).Running(old).Boot().HostSession("--rendezvous", locator)
		host, a, gone := session.Host, session.Join(l.Host("a", lab.Home)), session.Join(l.Host("gone", lab.Home))
		host.Tunneld("backup", "backup").Must()
		upgrade(t, host)
		l.Await("the members to report", func() bool { return len(levelOf(host).OldMembers) == 0 })
		host.Tunneld("admins", "add", "a").Must()
		host.Tunneld("members", "remove", "gone").Must()
		late := session.Join(l.Host("late", lab.Home))
		l.Await("the news to spread", func() bool { return a.Peer(late).Name != "" })
		host.Daemon.Kill()

		heir := l.Host("heir", lab.Home).Boot()
		heir.Tunneld("restore", filepath.Join(host.Dir, "backup")).Must()
		l.Await("the heir to catch up", func() bool { return levelOf(heir).Level == 2 && heir.Peer(late).Name != "" })
		assert.Empty(t, heir.Peer(gone).Name)
		require.Len(t, lab.JSON[api.Admins](heir.Host, "admins").Admins, 2)
		late.AwaitPing(host.Self.IPv4)
		heir.Tunneld("members", "rename", "late", "renamed").Must()
		l.Await("a member to obey the heir", func() bool { return late.Status().Self.Name == "renamed" })
	})
}
