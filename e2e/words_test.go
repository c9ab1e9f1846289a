//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestAMachineIsReplacedUnderItsName(t *testing.T) {
	l := newLab(t)
	host := l.Host("server", lab.Public).Boot()
	first := host.Up("--host")
	assert.Empty(t, l.Host("ubuntu", lab.Home).Boot().Up(host.Invite("--name", "db1")).Notices)
	host.Tunneld("policy", "set", "-").Input("[[allow]]\nfrom = [\"server\"]\nto = [\"db1\"]\nports = [\"tcp:5432\"]\n").Must()

	assert.Contains(t, host.Tunneld("members", "remove", "db1").Must(), "tunneld invite revoke "+first.ID)
	assertRefused(t, host.Tunneld("policy", "explain", "server", "db1", "tcp:5432"), `"db1".*was removed`)

	heir := l.Host("debian", lab.Home).Boot()
	notices := heir.Up(host.Invite("--name", "db1"), "--name", "mine").Notices
	assert.Regexp(t, `named db1, not "mine", because the invite`, strings.Join(notices, " "))
	explain := func(to, port string) api.Explanation {
		return lab.JSON[api.Explanation](host.Host, "policy", "explain", "server", to, port)
	}
	for _, to := range []string{"db1", heir.Self.IPv4.String()} {
		answer := explain(to, "tcp:5432")
		assert.False(t, answer.Allowed)
		assert.Regexp(t, `rule 1, on line 1, would let.*"db1".*was removed.*policy set`, answer.Reason)
	}
	assert.Contains(t, explain("db1", "tcp:22").Reason, "no rule")
	host.Tunneld("policy", "set", "-").Input(host.Tunneld("policy", "show").Must()).Must()
	assert.True(t, explain("db1", "tcp:5432").Allowed)

	host.Tunneld("invite", "revoke", first.ID).Must()
	assert.NotRegexp(t, "(?i)invite", host.Tunneld("members", "remove", "db1").Must())
}

func TestACutStreamSaysWhy(t *testing.T) {
	l := newLab(t)
	_, a, b := twoHomes(l)
	b.ServeEcho(echoPort)
	for n, want := range map[*lab.Node]string{a: "the tunnel went down on this machine", b: "b(: its tunnel)? went down"} {
		forward := a.Tunneld("forward", "8080", fmt.Sprint("b:", echoPort)).Start()
		awaitLog(forward, "Forwarding")
		conn, err := a.Dial(netip.MustParseAddrPort("127.0.0.1:8080"))
		require.NoError(t, err)
		_, err = lab.Echo(conn, []byte("hello"))
		require.NoError(t, err)

		n.Tunneld("down").Must()
		awaitLog(forward, "tunneld: ")
		assert.Regexp(t, want, forward.Log())
		conn.Close()
		forward.Stop()
		n.Up()
		a.AwaitPing(b.Self.IPv4)
	}
}

func TestSendNamesWhatItRenames(t *testing.T) {
	_, a, b := twoHomes(newLab(t))
	require.NoError(t, os.Mkdir(filepath.Join(a.Dir, "photos"), 0o755))
	randomFile(t, filepath.Join(a.Dir, "photos", "Icon\r"), 1)
	receiver := b.Tunneld("receive", ".").Start()
	sent := a.Tunneld("send", "photos", "b").Try()
	assert.Zero(t, sent.Status)
	assert.Contains(t, sent.Stderr, `"photos/Icon\r" as "photos/Icon_"`)
	assert.Zero(t, receiver.Wait())
	assert.FileExists(t, filepath.Join(b.Dir, "photos", "Icon_"))
}

func TestExposeRemoveHeedsTheLocalPort(t *testing.T) {
	l := newLab(t)
	n := hostOnServer(l).Join(l.Host("a", lab.Home), "--userspace")
	for _, named := range []string{"80", "80:8080"} {
		n.Tunneld("expose", "80:8080").Must()
		for _, other := range []string{"80:9", "80:80"} {
			assertRefused(t, n.Tunneld("expose", "remove", other), "leads to localhost:8080")
		}
		assert.Empty(t, lab.JSON[api.Exposed](n.Host, "expose", "remove", named).Ports)
	}
}

func TestSetShowsValuesAsTheyAreTyped(t *testing.T) {
	n := newLab(t).Host("a", lab.Public).Boot()
	assert.Regexp(t, `(?m)^log-level +info$`, n.Tunneld("set").Must())
	assert.Contains(t, n.Tunneld("set", "--json").Must(), `"INFO"`)
}
