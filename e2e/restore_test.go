//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// behindServer hosts a session on a machine at home, with an outside rendezvous.
func behindServer(l *lab.Lab) (session *lab.Session, site *lab.Host, server *lab.Process) {
	site = l.Host("server", lab.Public)
	server, locator := site.Rendezvous()
	return l.Host("first", lab.Home).Boot().HostSession("--rendezvous", locator), site, server
}

func TestABackupIsTriedWithoutTakingTheSessionOver(t *testing.T) {
	l := newLab(t)
	session, _, _ := behindServer(l)
	file, spare := filepath.Join(t.TempDir(), "backup"), l.Host("spare", lab.Home)
	session.Host.Tunneld("backup", file).Must()

	check := lab.JSON[api.BackupCheck](spare, "restore", file, "--check")
	assert.Equal(t, api.HostOnline, check.HostState)
	assert.Equal(t, 2, check.OpenInvites)
	onTerminal := spare.Command("script", "-qec", lab.Binary(t)+" restore "+file, "/dev/null").Input("n\n").Try()
	assert.Equal(t, 1, onTerminal.Status)
	assert.Regexp(t, `(?s)first, is online.*\[y/N\].*nothing was changed`, onTerminal.Stdout)
	assert.NoDirExists(t, spare.StateDir())

	session.Join(l.Host("a", lab.Home)).AwaitPing(session.Host.Self.IPv4)
	session.Host.Tunneld("down").Must()
	assert.Contains(t, spare.Tunneld("restore", file, "--check").Must(), "first, does not answer")
}

func TestAReplacedHostStepsDownAndCanTakeTheSessionBack(t *testing.T) {
	l := newLab(t)
	session, _, _ := behindServer(l)
	old, file := session.Host, filepath.Join(t.TempDir(), "backup")
	a := session.Join(l.Host("a", lab.Home))
	session.Join(l.Host("b", lab.Home))
	old.Tunneld("backup", file).Must()
	old.Daemon.Stop()
	heir := l.Host("heir", lab.Public).Boot()
	heir.Tunneld("restore", file).Must()
	l.Await("a to hear of it", func() bool { return strings.Contains(a.Tunneld("log").Must(), "restored") })

	old.Restart()
	l.Await("the old host to step down", func() bool { return old.Status().State == api.StateDown })
	assert.Contains(t, old.Tunneld("status").Must(), "no longer the host")
	assert.Contains(t, old.Tunneld("doctor").Try().Stdout, "restored on another machine")
	assertRefused(t, old.Tunneld("members", "remove", "b"), "restored on another machine")
	assertRefused(t, old.Tunneld("up"), "restored on another machine")

	heir.Tunneld("leave", "--force").Must()
	old.Tunneld("restore", file).Must()
	old.Tunneld("members", "remove", "b").Must()
	l.Await("the removal to hold", func() bool { return len(a.Status().Peers) == 1 })
}

func TestARendezvousIsRebuiltWithANewKey(t *testing.T) {
	l := newLab(t)
	session, site, server := behindServer(l)
	a := session.Join(l.Host("a", lab.Home))
	server.Stop()
	require.NoError(t, os.RemoveAll(site.StateDir()))
	_, locator := site.Rendezvous()

	assert.Contains(t, session.Host.Tunneld("servers", "add", locator).Must(), "revoked (2)")
	assert.NotContains(t, session.Host.Tunneld("invite", "list").Must(), "open")
	late := l.Host("late", lab.Home).Boot()
	assertRefused(t, late.Tunneld("up", session.Invite), "new key.*ask for a new one")
	late.Up(session.Host.Invite())
	a.Tunneld("servers", "add", locator).Must()
	a.AwaitPing(late.Self.IPv4)
}
