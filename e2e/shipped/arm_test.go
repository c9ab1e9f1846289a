//go:build linux

package shipped

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func TestArmBuildsAreMembers(t *testing.T) {
	for _, build := range []struct{ name, emulator, platform string }{
		{"arm64", "qemu-aarch64", "linux/arm64"},
		{"armv7", "qemu-arm", "linux/arm"},
	} {
		t.Run(build.name, func(t *testing.T) {
			w := newWorld(t)
			h := w.atHome(build.name)
			h.Run("tar", "--strip-components=1", "-xf", built(t, "*-1.0.0-linux-"+build.name+".tar.gz"))
			h.Through(filepath.Join(*systemDir, "usr/bin", build.emulator), "bin/tunneld")
			assert.Contains(t, h.Tunneld("version").Must(), build.platform+")")

			arm, native := w.Join(h), w.Join(w.atHome("native"))
			arm.AwaitPing(native.Self.IPv4)
			arm.AwaitDirect(native)
			echoMegabyte(t, arm, native)
			echoMegabyte(t, native, arm)
			t.Log(arm.Tunneld("status").Must())

			require.Zero(t, arm.Daemon.Stop())
			arm.Restart()
			native.AwaitPing(arm.Self.IPv4)
		})
	}
}

func echoMegabyte(t *testing.T, from, to *lab.Node) {
	t.Helper()
	const port = 7000
	to.ServeEcho(port)
	conn, err := from.Dial(netip.AddrPortFrom(to.Self.IPv4, port))
	require.NoError(t, err)
	defer conn.Close()
	message := bytes.Repeat([]byte("seventeen bytes.\n"), 1<<16)
	reply, err := lab.Echo(conn, message)
	require.NoError(t, err)
	require.True(t, bytes.Equal(message, reply), "the echo came back changed")
}
