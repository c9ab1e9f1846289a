//go:build linux

package shipped

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestWindowsBuildUnderWine(t *testing.T) {
	w := newWorld(t)
	pc := w.install("pc").boot().user()
	pc.enter = append(pc.enter, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=")
	pc.run("mkdir .wine && wineserver --persistent && wine wineboot --init >wineboot.log 2>&1")

	t.Log(pc.run("wine /built/api.test.exe -test.v -test.timeout=1m -test.run Pipe"))

	pc.host.Through(slices.Concat(pc.enter, []string{"wine", "/built/tunneld.exe"})...)
	assert.Contains(t, pc.host.Tunneld("version").Must(), "windows/amd64")
	daemon := pc.host.Tunneld("daemon", "--userspace", "--port", "6107", "--socks", "1080").Start()
	daemon.Await("the local API", func() bool { return pc.host.Tunneld("status").Try().Status == 0 })
	assert.True(t, lab.JSON[api.Status](pc.host, "status").Userspace)

	up := pc.host.Tunneld("up", w.Invite).Try()
	if strings.Contains(up.Stderr, "wsaioctl") {
		t.Skipf("this Wine lacks SIO_UDP_NETRESET, without which Go opens no UDP socket: %s", up.Stderr)
	}
	require.Zero(t, up.Status, up.Stderr)
	assert.Contains(t, pc.run("curl -fsS --proxy socks5h://127.0.0.1:1080 http://staging:8080/"), "tunneld.exe")
}
