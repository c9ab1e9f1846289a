//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func TestOnlyTheProxyCanLookTheServerUp(t *testing.T) {
	for scheme, command := range map[string][]string{
		"http":   {"tinyproxy", "-d", "-c", "tinyproxy.conf"},
		"socks5": {"microsocks", "-i", "0.0.0.0", "-p", "443", "-u", "me", "-P", "secret"},
	} {
		t.Run(scheme, func(t *testing.T) {
			l := newLab(t)
			session, proxy := hostOnServer(l, "--listen-tcp", ":443", "--advertise", "meet.example"), l.Host("proxy", lab.Public)
			for name, text := range map[string]string{
				"tinyproxy.conf": "Port 443\nTimeout 600\nBasicAuth me secret\n",
				"hosts":          session.Host.Addr.String() + " meet.example\n",
			} {
				require.NoError(t, os.WriteFile(filepath.Join(proxy.Dir, name), []byte(text), 0o644))
			}
			proxy.Run("mount", "--bind", "hosts", "/etc/hosts")
			awaitPort443(proxy, proxy.Command(command[0], command[1:]...).Start())
			through := func(name, password string) *lab.Host {
				h := l.Host(name, lab.Web)
				h.Env = append(h.Env, fmt.Sprintf("ALL_PROXY=%s://me:%s@%s:443", scheme, password, proxy.Addr))
				return h
			}

			session.Join(through("a", "secret")).AwaitPing(session.Host.Self.IPv4)

			// This one's name server is silent, as it is behind a firewall.
			silent := through("silent", "guess")
			defer silent.ListenUDP(53).Close()
			for _, refused := range []*lab.Process{
				through("mistaken", "guess").Boot().Tunneld("up", session.Invite).Start(),
				silent.Boot().Tunneld("up", session.Invite).Start(),
			} {
				assert.Equal(t, 1, refused.Wait())
				assert.Regexp(t, `(?s)proxy.*password`, refused.Log())
				assert.NotRegexp(t, `look ?up|guess`, refused.Log())
			}
		})
	}
}

func TestTheDaemonDoesNotUseItsOwnProxy(t *testing.T) {
	l := newLab(t)
	session, h := hostOnServer(l, "--listen-tcp", ":443"), l.Host("a", lab.Web)
	h.Env = append(h.Env, "ALL_PROXY=socks5h://localhost:1080")
	a := h.Boot()
	a.Up(session.Invite, "--socks", "1080")
	a.AwaitPing(session.Host.Self.IPv4)
}
