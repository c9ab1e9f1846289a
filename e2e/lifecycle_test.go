//go:build linux

package e2e

import (
	"io/fs"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestDownLeavesNothingAndUpKeepsTheAddress(t *testing.T) {
	l := newLab(t)
	session, h := hostOnServer(l), l.Host("a", lab.Home)
	before := h.NetworkState()
	a := session.Join(h)
	joined := a.Self
	session.Host.AwaitPing(joined.IPv4)

	a.Tunneld("down").Must()
	assert.Equal(t, before, a.NetworkState())
	assert.False(t, session.Host.Ping(joined.IPv4))
	a.Restart()
	assert.Equal(t, api.StateDown, a.Status().State)

	assert.Equal(t, joined, a.Up().Self)
	session.Host.AwaitPing(joined.IPv4)
	assert.Zero(t, a.Daemon.Stop())
	assert.Equal(t, before, a.NetworkState())
}

func TestKilledDaemonsComeBack(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	a.AwaitDirect(b)
	b.ServeEcho(echoPort)
	conn, err := a.Dial(netip.AddrPortFrom(b.Self.IPv4, echoPort))
	require.NoError(t, err)
	defer conn.Close()

	for _, node := range []*lab.Node{b, a, session.Host} {
		node.Restart()
		l.Await(node.Name+" to come up", func() bool { return node.Status().State == api.StateUp })
		assert.Equal(t, node.Self, node.Status().Self)
		a.AwaitDirect(b)
		reply, err := lab.Echo(conn, []byte(node.Name))
		require.NoError(t, err, "the connection did not outlive %s's daemon", node.Name)
		assert.Equal(t, node.Name, string(reply))
	}
	session.Join(l.Host("late", lab.Home)).AwaitPing(session.Host.Self.IPv4)
}

func TestUpStartsTheDaemon(t *testing.T) {
	l := newLab(t)
	session, h := hostOnServer(l), l.Host("a", lab.Home)
	h.Tunneld("up", "-").Input(session.Invite + "\n").Must()
	h.AwaitPing(session.Host.Self.IPv4)
}

func TestSecretsStayPrivate(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	for _, node := range []*lab.Node{session.Host, session.Join(l.Host("a", lab.Home))} {
		assert.NotContains(t, node.Daemon.Log(), session.Invite)
		require.NoError(t, filepath.WalkDir(node.StateDir(), func(path string, entry fs.DirEntry, err error) error {
			require.NoError(t, err)
			info, err := entry.Info()
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077, path)
			return nil
		}))
	}
}
