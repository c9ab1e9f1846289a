//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestARemovedMemberSaysSoAndJoinsAgain(t *testing.T) {
	for name, flags := range map[string][]string{"embedded": nil, "direct": {"--direct"}} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			session, h := hostOnServer(l, flags...), l.Host("a", lab.Home)
			host, before := session.Host, h.NetworkState()
			a := session.Join(h)
			assertRefused(t, a.Tunneld("members", "remove", "a"), "on server")

			host.Tunneld("members", "remove", "a").Must()
			l.Await("a to go down", func() bool { return a.Status().State == api.StateRemoved && a.NetworkState() == before })
			a.Restart()
			assert.Contains(t, a.Tunneld("status").Must(), "was removed")
			assertRefused(t, a.Tunneld("up"), "new invite")

			again := a.Up(host.Invite("--tag", "ci", "--ephemeral"), "--name", "a")
			assert.Contains(t, again.Notices[0], "named a-2")
			host.AwaitPing(again.Self.IPv4)
			host.Tunneld("members", "rename", "a-2", "a").Must()
			assert.Regexp(t, `\na .* ci +ephemeral`, host.Tunneld("members").Must())

			assertRefused(t, host.Tunneld("leave"), "backup.*--force")
			a.Tunneld("down").Must()
			assert.True(t, lab.JSON[api.Departure](a.Host, "leave").HostTold)
			assert.Equal(t, api.StateNew, a.Status().State)
			assert.Regexp(t, `(?s)removed by the host.*renamed.*left`, host.Tunneld("log").Must())
		})
	}
}

func TestTheHostMovesByBackup(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	old, file := session.Host, filepath.Join(t.TempDir(), "session.backup")
	assertRefused(t, a.Tunneld("backup", file), "on server")
	old.Tunneld("backup", file).Must()
	assertRefused(t, old.Tunneld("backup", file), "exists")
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assertRefused(t, a.Tunneld("restore", file), "already in a session")

	old.Tunneld("members", "remove", "b").Must()
	l.Await("a to hear of it", func() bool { return len(a.Status().Peers) == 1 })
	old.Tunneld("leave", "--force").Must()

	moved := l.Host("moved", lab.Public).Boot()
	assert.Contains(t, moved.Tunneld("restore", file).Must(), "tunneld connect server "+moved.Public().String())
	a.Tunneld("connect", "server", moved.Public().String()+":6107").Must()
	l.Await("the removal to come back", func() bool { return len(moved.Status().Peers) == 1 })
	l.Await("a to follow", func() bool { return lab.JSON[api.Servers](a.Host, "servers").Servers[0].Connected })
	moved.AwaitPing(a.Self.IPv4)
	assert.False(t, moved.Ping(b.Self.IPv4))
	assert.NotContains(t, moved.Tunneld("invite", "list").Must(), "open")
}
