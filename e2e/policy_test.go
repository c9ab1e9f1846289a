//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const echoRule = "[[allow]]\nfrom = ['a']\nto = ['b']\nports = ['TCP:7000']\n"

func policyFile(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "policy.toml")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	return path
}

func setPolicy(t *testing.T, l *lab.Lab, host *lab.Node, source string, members ...*lab.Node) {
	host.Tunneld("policy", "set", policyFile(t, source)).Must()
	for _, m := range members {
		l.Await(m.Name+" to have the policy", func() bool { return lab.JSON[api.Policy](m.Host, "policy", "show").Source == source })
	}
}

func TestAConnectionOutlivesRestartsButNotATighterPolicy(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	setPolicy(t, l, session.Host, echoRule, a, b)
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv6)
	assert.False(t, a.Ping(b.Self.IPv4))
	assert.Contains(t, lab.JSON[api.Pong](a.Host, "ping", "b", "-c", "1").Policy, "only on tcp:7000")

	conn, err := a.Dial(netip.AddrPortFrom(b.Self.IPv4, echoPort))
	require.NoError(t, err)
	defer conn.Close()
	for _, node := range []*lab.Node{a, b} {
		node.Restart()
		_, err = lab.Echo(conn, []byte("still here"))
		require.NoError(t, err, "the connection did not outlive %s's daemon", node.Name)
	}

	setPolicy(t, l, session.Host, "[[allow]]\nfrom = ['b']\nto = ['a']\nports = ['*']\n", a, b)
	b.AwaitPing(a.Self.IPv4)
	require.NoError(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	_, err = conn.Write([]byte("too late"))
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)

	session.Host.Tunneld("policy", "clear").Must()
	a.AwaitPing(b.Self.IPv4)
}

func TestPolicyFollowsMembersAndNotNames(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	host, file := session.Host, policyFile(t, echoRule)
	explain := func(from string) api.Explanation {
		return lab.JSON[api.Explanation](host.Host, "policy", "explain", from, "b", fmt.Sprint("tcp:", echoPort))
	}
	assert.Contains(t, host.Tunneld("policy", "set", policyFile(t, "")).Try().Stdout, "denies all")
	assert.False(t, explain("a").Allowed)
	setPolicy(t, l, host, strings.Repeat(echoRule, 20_000), b)
	assertRefused(t, a.Tunneld("policy", "set", file), "only the session's host")
	assertRefused(t, host.Tunneld("policy", "set", policyFile(t, "[[test]]\nfrom='a'\nto='b'\nport='icmp'\nexpect='allow'")), "line 1: the test fails")

	host.Tunneld("members", "rename", "a", "laptop").Must()
	assert.Equal(t, 1, explain("laptop").Rule)
	assert.Contains(t, host.Tunneld("policy", "show").Try().Stderr, `now named "laptop"`)

	host.Tunneld("members", "remove", "laptop").Must()
	newcomer := l.Host("c", lab.Home).Boot().Up(host.Invite(), "--name", "a")
	assert.False(t, explain(newcomer.Self.Name).Allowed)
	assertRefused(t, host.Tunneld("policy", "set", file), `line 2: no member is named "a".*was removed`)
}

func TestAPolicyIsSetBeforeItsMachines(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	host := session.Host
	file := policyFile(t, `[options]
isolate = true
[[allow]]
from = ["tag:ops"]
to = ["db1"]
ports = ["icmp"]
[[allow]]
from = ["*"]
to = ["self"]
ports = ["*"]
[[test]]
from = "tag:ci"
to = "db1"
port = "icmp"
expect = "deny"
always = true
[[test]]
from = "b"
to = "db1"
port = "icmp"
expect = "deny"
`)
	assertRefused(t, host.Tunneld("policy", "set", file), "--allow-missing")
	assert.Regexp(t, `(?m)^- .*a, b.* -> .*: \*$`, host.Tunneld("policy", "diff", "--allow-missing", file).Try().Stdout)
	assert.Contains(t, host.Tunneld("policy", "set", "--allow-missing", file).Try().Stdout, "now at level 2")
	db := l.Host("db", lab.Home).Boot().Up(host.Invite("--name", "db1", "--user", "ada@example.com"))
	laptop := l.Host("laptop", lab.Home).Boot()
	laptop.Up(host.Invite("--user", "ada@example.com"))
	assert.Contains(t, host.Tunneld("policy", "set", file).Try().Stdout, "nothing was changed")
	laptop.AwaitPing(db.Self.IPv4)

	assertRefused(t, host.Tunneld("members", "tag", "a", "ci", "ops"), "always = true")
	host.Tunneld("members", "tag", "a", "ops").Must()
	a.AwaitPing(db.Self.IPv4)
	assert.Regexp(t, `(?s)a +- +icmp +1, on line 3.*laptop +ada@example.com +\* +2, on line 7`, host.Tunneld("policy", "who", "db1", "icmp").Try().Stdout)
	assertRefused(t, b.Tunneld("ping", "db1", "-c", "1"), "allows no path")

	assert.Contains(t, host.Tunneld("members", "tag", "b", "ops").Try().Stderr, "line 17: the test fails")
	assert.Contains(t, host.Tunneld("doctor").Try().Stdout, "line 17")
	b.AwaitPing(db.Self.IPv4)
}
