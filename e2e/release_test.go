//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// releasePolicy lets members ping and use the echo port, and nothing else.
var releasePolicy = fmt.Sprintf("[[allow]]\nfrom = [\"*\"]\nto = [\"*\", %q]\nports = [\"icmp\", \"tcp:%d\", \"files\"]\n", officeLAN, echoPort)

func forEachRelease(t *testing.T, test func(*testing.T, lab.Release)) {
	t.Parallel()
	for _, release := range lab.Releases {
		t.Run(string(release), func(t *testing.T) {
			release.Source(t)
			test(t, release)
		})
	}
}

func setReleasePolicy(t *testing.T, host *lab.Node) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(host.Dir, "policy.toml"), []byte(releasePolicy), 0o644))
	host.Tunneld("policy", "set", "policy.toml").Must()
}

func awaitReleasePolicy(l *lab.Lab, from, to *lab.Node) {
	l.Await(from.Name+" to be held to the policy", func() bool {
		return strings.Contains(from.Tunneld("nc", to.Name, "22").Try().Stderr, "denied by policy")
	})
}

func TestReleaseSharesASession(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		t.Run("old host and new server", func(t *testing.T) { shareASession(t, old, old, lab.Today) })
		t.Run("new host and old server", func(t *testing.T) { shareASession(t, old, lab.Today, old) })
	})
}

// shareASession has an old and a new member use each other, directly and by relay.
func shareASession(t *testing.T, old, hosts, serves lab.Release) {
	l := newLab(t)
	_, locator := l.Host("server", lab.Public).Running(serves).Rendezvous("--listen-tcp", ":443")
	session := l.Host("host", lab.Home).Running(hosts).Boot().HostSession("--rendezvous", locator)
	a, b := session.Join(l.Host("old", lab.Home).Running(old)), session.Join(l.Host("new", lab.Home))
	setReleasePolicy(t, session.Host)

	for from, to := range map[*lab.Node]*lab.Node{a: b, b: a} {
		from.AwaitDirect(to)
		to.ServeEcho(echoPort)
		echoMegabyte(t, from, to.Self.IPv4)
		assert.Equal(t, "hello", from.Tunneld("nc", to.Name, fmt.Sprint(echoPort)).Input("hello").Must())
		awaitReleasePolicy(l, from, to)

		name := "from-" + from.Name
		sent := randomFile(t, filepath.Join(from.Dir, name), 1<<16)
		receiver := to.Tunneld("receive", ".").Start()
		from.Tunneld("send", name, to.Name).Must()
		require.Zero(t, receiver.Wait())
		got, err := os.ReadFile(filepath.Join(to.Dir, name))
		require.NoError(t, err)
		assert.Equal(t, sent, got)
	}

	// This one has no UDP, and is of the version that the server is not.
	walled := session.Join(l.Host("walled", lab.Web).Running(hosts))
	for _, to := range []*lab.Node{a, b} {
		walled.AwaitPing(to.Self.IPv4)
		echoMegabyte(t, walled, to.Self.IPv4)
	}

	session.Host.Tunneld("members", "remove", walled.Name).Must()
	l.Await("all to hear of the removal", func() bool {
		return walled.Status().State == api.StateRemoved && a.Peer(walled).Name == "" && b.Peer(walled).Name == ""
	})
}

// kept returns what a host shows of its stored state, without what changes by itself.
func kept(host *lab.Node) []any {
	members := lab.JSON[api.Members](host.Host, "members").Members
	for i := range members {
		m := &members[i]
		m.Version, m.System, m.Online, m.LastSeen = "", "", false, time.Time{}
	}
	return []any{host.Status().Session, members, host.Tunneld("policy", "show").Must()}
}

func TestReleaseIsUpgradedInPlace(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		session := l.Host("server", lab.Public).Running(old).Boot().HostSession()
		host, printer := session.Host, l.Router("office", lab.Home).Host("printer")
		printer.IP("addr add %s/24 dev eth0", officeAddr)
		a, gate := session.Join(l.Host("a", lab.Home).Running(old)), session.Join(printer.Router.Host("gate").Running(old))
		gate.IP("addr add 192.168.50.2/24 dev eth0")
		(&office{Lab: l, session: session}).route(gate, a, officeLAN)
		host.Tunneld("members", "tag", "a", "laptop").Must()
		a.Tunneld("set", "--spray=false").Must()
		setReleasePolicy(t, host)
		before, invites := kept(host), lab.JSON[api.Invites](host.Host, "invite", "list")

		// One at a time, and each time the new command meets the old daemon first.
		for _, n := range []*lab.Node{a, host, gate} {
			n.Running(lab.Today)
			assert.Equal(t, n.Self, n.Status().Self)
			assert.Zero(t, n.Daemon.Stop())
			n.Restart()
			a.AwaitPing(host.Self.IPv4)
			a.AwaitPing(officeAddr)
			assert.Equal(t, n.Self, n.Status().Self)
		}
		l.Await("each to report its version", func() bool {
			return !slices.ContainsFunc(lab.JSON[api.Members](host.Host, "members").Members, func(m api.Listing) bool { return m.Version == "" })
		})
		assert.Equal(t, 1, levelOf(host).Level)
		assert.Equal(t, before, kept(host))
		assert.Equal(t, invites, lab.JSON[api.Invites](host.Host, "invite", "list"))
		assert.Contains(t, a.Tunneld("set", "--json").Must(), `"spray": false`)
		awaitReleasePolicy(l, a, gate)
		assert.Equal(t, a.Self, lab.JSON[api.Status](a.Running(old), "status").Self, "the old command reads the new daemon")

		late := session.Join(l.Host("late", lab.Home)) // with the old version's invite
		late.AwaitPing(a.Self.IPv4)
	})
}

func TestReleaseBackupIsRestored(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		server := l.Host("server", lab.Public).Running(old)
		process, locator := server.Rendezvous()
		session := l.Host("host", lab.Home).Running(old).Boot().HostSession("--rendezvous", locator)
		host, a := session.Host, session.Join(l.Host("a", lab.Home).Running(old))
		host.Tunneld("members", "tag", "a", "laptop").Must()
		setReleasePolicy(t, host)
		before := kept(host)
		host.Tunneld("backup", "backup").Must()
		host.Daemon.Kill()

		process.Stop()
		_, upgraded := server.Running(lab.Today).Rendezvous()
		assert.Equal(t, locator, upgraded, "the server keeps its key")

		heir := l.Host("heir", lab.Home).Boot()
		heir.Tunneld("restore", filepath.Join(host.Dir, "backup")).Must()
		assert.Equal(t, before, kept(heir))
		a.AwaitPing(host.Self.IPv4)
		heir.Tunneld("members", "rename", "a", "renamed").Must()
		l.Await("the old member to obey the heir", func() bool { return a.Status().Self.Name == "renamed" })
	})
}

// Each release has a program in testdata, and what it printed then.
func TestReleaseProgramStillRuns(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		h := newLab(t).Host("h", lab.Public)
		_, locator := h.Running(old).Rendezvous("--advertise", "meet.example", "--listen-tcp", ":443")
		dir := filepath.Join("testdata", string(old))
		want, err := os.ReadFile(filepath.Join(dir, "output.txt"))
		require.NoError(t, err)
		assert.Equal(t, string(want), h.Run(lab.BuildAgainst(t, old, dir), locator), "built against the release")
		assert.Equal(t, string(want), h.Run(lab.BuildAgainst(t, lab.Today, dir), locator), "built against today's packages")
	})
}
