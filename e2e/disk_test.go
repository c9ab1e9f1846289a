//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const unsavedNotice = "in force, but not yet saved: the disk is full"

// withSmallDisk puts h's state on a file system of its own.
func withSmallDisk(h *lab.Host) *lab.Host {
	h.Must(func() error {
		return errors.Join(os.Mkdir(h.StateDir(), 0o700), unix.Mount("tmpfs", h.StateDir(), "tmpfs", 0, "size=1m,mode=700"))
	})
	return h
}

func ballast(n *lab.Node) string { return filepath.Join(n.StateDir(), "ballast") }

func fillDisk(t *testing.T, n *lab.Node) {
	require.ErrorIs(t, n.Do(func() error { return os.WriteFile(ballast(n), make([]byte, 2<<20), 0o600) }), unix.ENOSPC)
}

func hasNotice(n *lab.Node, text string) bool {
	return strings.Contains(strings.Join(n.Status().Notices, "\n"), text)
}

// useUpFreePages makes changes until the state file has no room inside it either.
func useUpFreePages(t *testing.T, host *lab.Node) {
	for range 500 {
		if _, err := call(t, host, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour}); err != nil {
			require.ErrorContains(t, err, "the disk is full")
			return
		}
	}
	require.Fail(t, "a full disk took every change")
}

func TestFullDiskOnTheHost(t *testing.T) {
	for _, crash := range []bool{false, true} {
		t.Run(fmt.Sprint("crash=", crash), func(t *testing.T) {
			l := newLab(t)
			session := withSmallDisk(l.Host("server", lab.Public)).Boot().HostSession()
			host, a, b := session.Host, session.Join(l.Host("a", lab.Home)), session.Join(l.Host("b", lab.Home))
			b.AwaitPing(a.Self.IPv4)
			b.AwaitPing(host.Self.IPv4)
			// A small roster would be saved after all, as a snapshot in the room of its entries.
			setPolicy(t, l, host, strings.Repeat("# bulk\n", 5000)+"[[allow]]\nfrom = ['*']\nto = ['*']\nports = ['*']\n", a, b)
			fillDisk(t, host)
			useUpFreePages(t, host)

			assertRefused(t, host.Tunneld("invite"), "the disk is full.*state.db.*make room")
			assertRefused(t, host.Tunneld("members", "remove", "b"), "the change is in force.*the disk is full")
			assert.True(t, hasNotice(host, unsavedNotice))
			l.Await("a to drop b", func() bool { return a.Peer(b).ID != b.Self.ID })
			assert.False(t, b.Ping(host.Self.IPv4))
			assert.False(t, b.Ping(a.Self.IPv4))
			a.AwaitPing(host.Self.IPv4)

			if crash { // the host forgets, signs something else, and only then hears from a
				a.Tunneld("down").Must()
				host.Restart()
			}
			host.Run("rm", ballast(host))
			l.Await("the host to save", func() bool { return !hasNotice(host, unsavedNotice) })
			host.Invite()
			host.Tunneld("members", "rename", "a", "laptop").Must()
			a.Up()
			l.Await("the two to agree", func() bool { return a.Status().Self.Name == "laptop" && host.Peer(b).ID != b.Self.ID })
			a.Tunneld("down").Must()
			host.Restart()
			assert.Zero(t, host.Peer(b))
		})
	}
}

func TestFullDiskOnAMember(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	host, a, b := session.Host, session.Join(withSmallDisk(l.Host("a", lab.Home))), session.Join(l.Host("b", lab.Home))
	b.AwaitPing(a.Self.IPv4)
	fillDisk(t, a)
	a.Restart()
	b.AwaitPing(a.Self.IPv4)

	setPolicy(t, l, host, strings.Repeat("# more than the state file has room for\n", 2000)+allowAll, a)
	host.Tunneld("members", "remove", "b").Must()
	l.Await("a to drop b", func() bool { return a.Peer(b).ID != b.Self.ID })
	assert.False(t, b.Ping(a.Self.IPv4))
	assert.True(t, hasNotice(a, unsavedNotice))
	a.IP("link del tunnel0") // the next node must not go back to the disk's roster
	a.AwaitPing(host.Self.IPv4)
	assert.Zero(t, a.Peer(b))

	host.Daemon.Kill()
	a.Run("rm", ballast(a))
	l.Await("a to save", func() bool { return !hasNotice(a, unsavedNotice) })
	a.Restart()
	assert.Zero(t, a.Peer(b))
}

func TestDamagedFilesAreNamedAndLeftAlone(t *testing.T) {
	l := newLab(t)
	h := l.Host("server", lab.Public)
	n := h.Boot()
	n.HostSession()
	n.Daemon.Stop()
	server, _ := h.Rendezvous()
	server.Stop()

	for name, command := range map[string]string{"state.db": "daemon", "rendezvous.key": "rendezvous"} {
		path := filepath.Join(h.StateDir(), name)
		good, err := os.ReadFile(path)
		require.NoError(t, err)
		flipped := []byte(string(good))
		flipped[40] ^= 1
		for _, damaged := range [][]byte{{}, good[:len(good)/4], make([]byte, len(good)), flipped} {
			require.NoError(t, os.WriteFile(path, damaged, 0o600))
			assertRefused(t, h.Tunneld(command), name+" is damaged")
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, damaged, after)
		}
		require.NoError(t, os.WriteFile(path, good, 0o600))
	}
	n.Restart()
	assert.Equal(t, n.Self, n.Status().Self)
}
