//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// twoAdmins hosts a session with an outside rendezvous, and gives it a second full admin.
func twoAdmins(l *lab.Lab) (session *lab.Session, first, second *lab.Node) {
	session, _, _ = behindServer(l)
	second = session.Join(l.Host("second", lab.Home))
	session.Host.Tunneld("admins", "add", "second").Must()
	awaitAdmin(l, second)
	return session, session.Host, second
}

func adminNames(n *lab.Node) (names []string) {
	for _, admin := range lab.JSON[api.Admins](n.Host, "admins").Admins {
		names = append(names, admin.Name)
	}
	return names
}

func awaitAdmin(l *lab.Lab, n *lab.Node) {
	l.Await(n.Self.Name+" to be an admin", func() bool { return slices.Contains(adminNames(n), n.Self.Name) })
}

func awaitMember(l *lab.Lab, n *lab.Node, name string) {
	l.Await(n.Self.Name+" to know "+name, func() bool {
		return slices.ContainsFunc(lab.JSON[api.Members](n.Host, "members").Members, func(m api.Listing) bool { return m.Name == name })
	})
}

func awaitRecoveryKey(l *lab.Lab, n, maker *lab.Node) {
	want := lab.JSON[api.Admins](maker.Host, "admins").RecoveryKey
	l.Await(n.Self.Name+" to hear of the recovery key", func() bool { return lab.JSON[api.Admins](n.Host, "admins").RecoveryKey == want })
}

func joinBy(l *lab.Lab, admin *lab.Node, name string) *lab.Node {
	n := l.Host(name, lab.Home).Boot()
	n.Up(admin.Invite())
	return n
}

func TestTheLevelRisesOnlyForAChangeThatSucceeds(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	host, a := session.Host, session.Join(l.Host("a", lab.Home))
	assertRefused(t, host.Tunneld("admins", "add", "nobody"), "no member")
	assertRefused(t, host.Tunneld("admins", "silence", "1s"), "from 10s")
	assertRefused(t, host.Tunneld("admins", "remove", "a"), "only admin")
	assertRefused(t, host.Tunneld("level", "3"), "levels 1 to 2")
	assertRefused(t, a.Tunneld("level", "2"), "on server")
	assert.Equal(t, api.Level{Level: 1, Highest: 2}, lab.JSON[api.Level](host.Host, "level"))

	assert.Regexp(t, `(?s)a +\w+ +admit.*no recovery key.*meet only through server`, host.Tunneld("admins", "add", "a", "--only", "admit").Must())
	assertRefused(t, host.Tunneld("level", "1"), "never moves back")
	assert.Contains(t, host.Tunneld("admins", "silence", "12h", "--strict").Must(), "12 hours denies all traffic")
	awaitAdmin(l, a)
	for _, command := range []string{"invite", "members remove server", "admins add a", "admins silence 1d", "policy clear", "backup " + filepath.Join(t.TempDir(), "b")} {
		assertRefused(t, a.Tunneld(strings.Fields(command)...), "full admins.* on server")
	}
	assertRefused(t, host.Tunneld("leave"), "last full admin")
	assert.True(t, lab.JSON[api.Departure](a.Host, "leave").HostTold)
	assert.Equal(t, []string{"server"}, adminNames(host))
}

func TestASecondAdminHasAllOfTheHostsCommands(t *testing.T) {
	l := newLab(t)
	_, first, second := twoAdmins(l)
	first.Daemon.Stop()
	a := joinBy(l, second, "a")
	policy, backup := filepath.Join(t.TempDir(), "policy.toml"), filepath.Join(t.TempDir(), "backup")
	require.NoError(t, os.WriteFile(policy, []byte("[[allow]]\nfrom = ['*']\nto = ['*']\nports = ['icmp']\n"), 0o600))
	_, locator := l.Host("other", lab.Public).Rendezvous()
	for _, command := range []string{
		"members rename a nas", "members tag nas storage", "policy set " + policy, "policy clear",
		"routes approve nas 192.168.77.0/24", "routes revoke nas 192.168.77.0/24", "guest add phone --endpoint 203.0.113.9", "members remove phone",
		"servers add " + locator, "servers remove " + locator, "invite list", "invite revoke " + second.Invite(), "backup " + backup,
	} {
		second.Tunneld(strings.Fields(command)...).Must()
	}
	assert.Regexp(t, `(?s)created.*renamed`, second.Tunneld("log").Must())
	assertRefused(t, second.Tunneld("up", "--host"), "another founded")

	heir := l.Host("heir", lab.Home).Boot()
	check := lab.JSON[api.BackupCheck](heir.Host, "restore", backup, "--check")
	assert.Equal(t, []any{"second", api.HostOnline}, []any{check.Host, check.HostState})
	assert.Contains(t, second.Tunneld("leave", "--force").Must(), "still listed")
	heir.Tunneld("restore", backup).Must()
	heir.AwaitPing(a.Self.IPv4)
	joinBy(l, heir, "late").AwaitPing(second.Self.IPv4)
}

func TestAnAdminLeavesOnceAnotherHasTakenOver(t *testing.T) {
	l := newLab(t)
	session, first, second := twoAdmins(l)
	a := session.Join(l.Host("a", lab.Home))
	assertRefused(t, first.Tunneld("leave"), "until there is a recovery key")
	assertRefused(t, second.Tunneld("members", "remove", "first"), "recovery-key create")
	assertRefused(t, second.Tunneld("admins", "remove", "second"), "cannot remove itself")
	second.Tunneld("down").Must()
	first.Tunneld("recovery-key", "create", filepath.Join(t.TempDir(), "key")).Must()
	first.Tunneld("members", "rename", "a", "nas").Must()
	assertRefused(t, first.Tunneld("leave"), "has not left; try again while second is on")

	second.Tunneld("up").Must()
	assert.True(t, lab.JSON[api.Departure](first.Host, "leave").HostTold)
	assert.Equal(t, []string{"second"}, adminNames(second))
	awaitMember(l, second, "nas")
	assertRefused(t, second.Tunneld("leave"), "last full admin")
	joinBy(l, second, "late").AwaitPing(a.Self.IPv4)
}

func TestAgeAndTunneldOpenEachOthersFiles(t *testing.T) {
	l := newLab(t)
	host, dir := hostOnServer(l).Host, t.TempDir()
	onTerminal := func(input, command string) string {
		return host.Command("script", "-qec", command, "/dev/null").Input(input).Must()
	}
	ours, plain, theirs := filepath.Join(dir, "ours"), filepath.Join(dir, "plain"), filepath.Join(dir, "theirs")
	const once = "correct horse\n"
	assert.Contains(t, onTerminal(once+once, lab.Binary(t)+" recovery-key create --passphrase "+ours), "The same again")
	onTerminal(once, "age --decrypt --output "+plain+" "+ours)
	host.Tunneld("recovery-key", "use", plain).Must()
	onTerminal(once+once, "age --passphrase --output "+theirs+" "+plain)
	assert.Regexp(t, "(?s)Passphrase of .*only admin", onTerminal(once, lab.Binary(t)+" recovery-key use "+theirs))
}
