//go:build linux

package shipped

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/testing/lab"
)

func TestWindowsBuildIsAMemberUnderWine(t *testing.T) {
	w := newWorld(t)
	pc := w.install("pc").boot().user()
	pc.enter = append(pc.enter, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=")
	pc.run("mkdir .wine && wineserver --persistent && wine wineboot --init >wineboot.log 2>&1")

	t.Log(pc.run("wine /built/api.test.exe -test.v -test.timeout=1m -test.run Pipe"))

	pc.host.Through(slices.Concat(pc.enter, []string{"wine", "/built/tunneld.exe"})...)
	assert.Contains(t, pc.host.Tunneld("version").Must(), "windows/amd64")
	node := &lab.Node{Host: pc.host}
	node.Up("--userspace", "--socks", "1080", w.Invite)
	w.awaitPing("pc")
	t.Log(node.Tunneld("status").Must())

	_, sum := w.published(built(t, "api.test.exe"))
	const fetch = "curl -fsS --proxy socks5h://127.0.0.1:1080 http://staging:8080/api.test.exe | sha256sum"
	assert.Contains(t, pc.run(fetch), sum)

	get := node.Tunneld("nc", "staging", "8080").Input("GET / HTTP/1.0\r\n\r\n")
	assert.Contains(t, get.Must(), "tunneld.exe", "a stream through the pipe")

	pc.run("echo hello >index.html && busybox httpd -p 127.0.0.1:8080")
	node.Tunneld("expose", "8080").Must()
	w.awaitHello("pc")

	pc.run("wineserver --kill; wineserver --wait; wineserver --persistent && wine wineboot >wineboot.log 2>&1")
	before := node.Self
	node.Up()
	assert.Equal(t, before.ID, node.Self.ID, "after a power cut")
	w.awaitHello("pc")
}
