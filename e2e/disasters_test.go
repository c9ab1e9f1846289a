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

// Each test in this file is a recipe of docs/recovery.md.

func TestRecipeTheOnlyAdminIsLostAndHasABackup(t *testing.T) {
	l := newLab(t)
	session, _, _ := behindServer(l)
	a := session.Join(l.Host("a", lab.Home))
	file, secret := filepath.Join(t.TempDir(), "backup"), passphraseFile(t)
	session.Host.Tunneld("backup", file, "--passphrase-file", secret).Must()
	session.Host.Daemon.Kill()

	heir := l.Host("heir", lab.Home).Boot()
	assertRefused(t, heir.Tunneld("restore", file), "is encrypted")
	heir.Tunneld("restore", file, "--passphrase-file", secret).Must()
	joinBy(l, heir, "late").AwaitPing(a.Self.IPv4)
}

func TestRecipeAnAdminIsLostOrStolen(t *testing.T) {
	l := newLab(t)
	session, first, second := twoAdmins(l)
	victim := session.Join(l.Host("victim", lab.Home))
	intruder := joinBy(l, second, "intruder")
	spare := second.Invite()
	awaitMember(l, second, "victim")
	awaitMember(l, second, "intruder")
	second.Tunneld("admins", "add", "intruder", "--only", "admit").Must()
	second.Tunneld("members", "remove", "victim").Must()
	l.Await("the victim to be down", func() bool { return victim.Status().State == api.StateRemoved })
	l.Await("the log to show it", func() bool { return strings.Contains(first.Tunneld("log").Must(), "removed") })

	review := first.Tunneld("admins", "remove", "second", "--undo-removals", "2d").Must()
	for _, want := range []string{"No longer an admin: second", "Members again: victim", "second +admitted +intruder", "second +removed +victim",
		`To undo "admitted"`, "second is still a member", "intruder was made an admin by second"} {
		assert.Regexp(t, want, review)
	}
	first.Tunneld("members", "remove", "second").Must()
	first.Tunneld("members", "remove", "intruder").Must()

	l.Await("the intruder to be out", func() bool { return intruder.Status().State == api.StateRemoved })
	assertRefused(t, l.Host("late", lab.Home).Boot().Tunneld("up", spare), "revoked")
	l.Await("the victim to come up", func() bool { return victim.Status().State == api.StateUp })
	first.AwaitPing(victim.Self.IPv4)
}

func TestRecipeEveryAdminIsLostOrStolen(t *testing.T) {
	l := newLab(t)
	session, _, _ := behindServer(l)
	thief := session.Host
	a, b := session.Join(l.Host("a", lab.Home)), session.Join(l.Host("b", lab.Home))
	key, secret := filepath.Join(t.TempDir(), "recovery.key"), passphraseFile(t)
	thief.Tunneld("recovery-key", "create", key, "--passphrase-file", secret).Must()
	awaitRecoveryKey(l, a, thief)
	thief.Tunneld("members", "remove", "a").Must()
	l.Await("a to be down", func() bool { return a.Status().State == api.StateRemoved })

	review := a.Tunneld("recovery-key", "use", key, "--passphrase-file", secret, "--undo-removals", "2d").Must()
	assert.Regexp(t, `(?s)only admin.*No longer an admin: first`, review)
	a.AwaitPing(b.Self.IPv4)
	l.Await("the thief to be no admin", func() bool { return thief.Tunneld("invite").Try().Status == 1 })
	assert.Contains(t, thief.Tunneld("up", "--host").Must(), "no longer an admin")
	a.Tunneld("members", "remove", "first").Must()

	l.Await("the thief to be out", func() bool { return thief.Status().State == api.StateRemoved })
	joinBy(l, a, "late").AwaitPing(b.Self.IPv4)
	assert.Equal(t, a.Self.IPv4, a.Status().Self.IPv4)
}

func TestRecipeTheHostIsLostWithItsRendezvous(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	key := filepath.Join(t.TempDir(), "recovery.key")
	assert.Contains(t, session.Host.Tunneld("recovery-key", "create", key).Must(), "meet only through server")
	awaitRecoveryKey(l, a, session.Host)
	session.Host.Daemon.Kill()

	_, locator := l.Host("vps", lab.Public).Rendezvous()
	a.Tunneld("recovery-key", "use", key).Must()
	a.Tunneld("servers", "add", locator).Must()
	a.Tunneld("servers", "remove", lab.JSON[api.Servers](a.Host, "servers").Servers[0].ID.Short()).Must()
	a.Tunneld("members", "remove", "server").Must()
	b.Tunneld("servers", "add", locator).Must()
	joinBy(l, a, "late").AwaitPing(b.Self.IPv4)
}

func TestRecipeABackupHasLeaked(t *testing.T) {
	l := newLab(t)
	_, first, second := twoAdmins(l)
	key, backup := filepath.Join(t.TempDir(), "recovery.key"), filepath.Join(t.TempDir(), "backup")
	first.Tunneld("backup", backup).Must()

	first.Tunneld("recovery-key", "create", key).Must()
	awaitRecoveryKey(l, second, first)
	second.Tunneld("members", "remove", "first").Must()
	l.Await("first to be out", func() bool { return first.Status().State == api.StateRemoved })
	first.Up(second.Invite("--name", "first"))
	awaitMember(l, second, "first")
	second.Tunneld("admins", "add", "first").Must()
	awaitAdmin(l, first)

	thief := l.Host("thief", lab.Home).Boot()
	thief.Tunneld("restore", backup).Try()
	l.Await("the backup to be useless", func() bool { return thief.Tunneld("invite").Try().Status == 1 })
	joinBy(l, first, "late").AwaitPing(second.Self.IPv4)
}

func TestRecipeTheRecoveryKeyHasLeaked(t *testing.T) {
	l := newLab(t)
	_, first, second := twoAdmins(l)
	old, next := filepath.Join(t.TempDir(), "old.key"), filepath.Join(t.TempDir(), "new.key")
	assertRefused(t, second.Tunneld("recovery-key", "create", old), "only the founder")
	first.Tunneld("recovery-key", "create", old).Must()
	awaitRecoveryKey(l, second, first)
	assertRefused(t, second.Tunneld("recovery-key", "create", next), "--replace")

	second.Tunneld("recovery-key", "create", next, "--replace", old).Must()
	awaitRecoveryKey(l, first, second)
	assertRefused(t, first.Tunneld("recovery-key", "use", old), "not the session's current recovery key")
	first.Tunneld("recovery-key", "use", next).Must()
}

func TestRecipeTwoAdminsHaveRemovedEachOther(t *testing.T) {
	l := newLab(t)
	session, site, server := behindServer(l)
	first, second := session.Host, session.Join(l.Host("second", lab.Home))
	key := filepath.Join(t.TempDir(), "recovery.key")
	first.Tunneld("admins", "add", "second").Must()
	first.Tunneld("recovery-key", "create", key).Must()
	awaitRecoveryKey(l, second, first)
	server.Stop()
	second.Tunneld("down").Must()
	first.Tunneld("admins", "remove", "second").Must()
	first.Tunneld("down").Must()
	second.Tunneld("up").Must()
	second.Tunneld("admins", "remove", "first").Must()
	site.Rendezvous()
	first.Tunneld("up").Must()

	first.Tunneld("recovery-key", "use", key).Must()
	l.Await("both to agree", func() bool { return assert.ObjectsAreEqual([]string{"first"}, adminNames(second)) })
	first.Tunneld("admins", "add", "second").Must()
	awaitAdmin(l, second)
}

func passphraseFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "passphrase")
	require.NoError(t, os.WriteFile(path, []byte("correct horse\n"), 0o600))
	return path
}
