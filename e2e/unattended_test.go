//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// probe returns the HTTP status of readiness on the metrics port.
func probe(t *testing.T, h *lab.Host) int {
	t.Helper()
	conn, err := h.Dial(netip.MustParseAddrPort(metricsAt))
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /v1/ready HTTP/1.0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func awaitReady(n *lab.Node) { n.Self = lab.JSON[api.Status](n.Host, "status", "--wait").Self }

func putFile(t *testing.T, h *lab.Host, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(h.Dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestADaemonStartedBeforeItsNetworkBecomesReady(t *testing.T) {
	l := newLab(t)
	host := l.Host("server", lab.Public).Boot()
	type outcome struct{ Changed bool }
	assert.True(t, lab.JSON[outcome](host.Host, "up", "--host", "--no-invite").Changed)
	assert.False(t, lab.JSON[outcome](host.Host, "up", "--host", "--no-invite").Changed)
	awaitReady(host)
	events := host.Tunneld("events").Start()
	events.Await("the first event", func() bool { return strings.Contains(events.Log(), "ready") })

	h := l.Host("a", lab.Home)
	h.IP("link set eth0 down")
	h.Env = append(h.Env, "TUNNELD_INVITE_FILE="+filepath.Join(h.Dir, "invite"))
	a := h.Boot()
	a.Daemon.Await("a word on the file", func() bool { return strings.Contains(a.Status().Waiting, "no such file") })
	putFile(t, h, "invite", "\ufeff"+host.Invite()+"\r\n")
	a.Daemon.Await("a failed attempt", func() bool { return strings.Contains(a.Daemon.Log(), "keeps trying to join") })
	assert.Contains(t, a.Tunneld("status").Must(), "keeps trying to join")
	assertRefused(t, a.Tunneld("status", "--wait", "--timeout", "10ms"), "not ready.*rendezvous")

	h.Move(h.Router)
	awaitReady(a)
	a.AwaitPing(host.Self.IPv4)
	events.Await("the join", func() bool { return strings.Contains(events.Log(), "a joined") })
	assert.Zero(t, events.Stop())

	first := a.Self
	require.Zero(t, a.Daemon.Stop())
	a.Restart()
	awaitReady(a)
	assert.Equal(t, first, a.Self)
	assert.NotContains(t, a.Daemon.Log(), "waiting")
}

func TestAWholeSetUp(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	host, g, job := session.Host, l.Host("g", lab.Home), l.Host("job", lab.Home)
	putFile(t, g, "invite", host.Invite())
	const common = "invite-file = 'invite'\nname = 'gate'\nspray = false\n"
	gate := g.Boot("--config", putFile(t, g, "tunneld.toml", common+"routes = ['exit', '192.168.50.0/24 as 10.99.1.0/24', '192.168.60.0/24 no-nat']"))
	awaitReady(gate)
	assert.Contains(t, gate.Tunneld("set", "--json").Must(), `"spray": false`)
	offered := func() (routes []string) {
		for _, s := range lab.JSON[api.Routing](gate.Host, "routes").Routes {
			if s.Offered {
				routes = append(routes, fmt.Sprint(s.Route, " ", s.NoNAT))
			}
		}
		return routes
	}
	assert.Equal(t, []string{"exit false", "10.99.1.0/24 false", "192.168.60.0/24 true"}, offered())

	job.Env = append(job.Env, "CREDENTIALS_DIRECTORY="+job.Dir, "TUNNELD_EXIT_NODE=auto", "TUNNELD_METRICS="+metricsAt)
	putFile(t, job, "tunneld.invite", session.Invite)
	job.Must(func() error {
		readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
		return errors.Join(unix.Mount(job.Dir, job.Dir, "", unix.MS_BIND, ""),
			unix.MountSetattr(unix.AT_FDCWD, job.Dir, 0, readOnly), unix.MountSetattr(unix.AT_FDCWD, "/", 0, readOnly))
	})
	clean := job.NetworkState()
	worker := job.Boot("--ephemeral")
	worker.Daemon.Await("a word on the exit", func() bool { return strings.Contains(worker.Status().Waiting, "exit node") })
	assert.Equal(t, http.StatusServiceUnavailable, probe(t, job))
	host.Tunneld("routes", "approve", "gate", "exit").Must()
	awaitReady(worker)
	assert.Equal(t, http.StatusOK, probe(t, job))
	site := l.Host("site", lab.Public)
	job.AwaitPing(site.Addr)
	assert.Equal(t, g.Public(), seenFrom(t, job, site.Listen(80), site.Addr))

	require.Zero(t, worker.Daemon.Stop())
	assert.Zero(t, host.Peer(worker))
	assert.Equal(t, "tunneld.sock.lock", strings.TrimSpace(job.Run("ls", "/run/tunneld")))
	assert.Equal(t, clean, job.NetworkState())

	gate.Tunneld("routes", "offer", "192.168.70.0/24").Must()
	putFile(t, g, "tunneld.toml", common+"routes = ['192.168.60.0/24']")
	gate.Restart()
	awaitReady(gate)
	assert.Equal(t, []string{"192.168.60.0/24 false", "192.168.70.0/24 false"}, offered())
}

func TestAUsersDaemonLeavesTheMachinesSetUpAlone(t *testing.T) {
	h := newLab(t).Host("a", lab.Public)
	home, _ := ordinaryUser(t, h)
	h.Must(func() error { return unix.Mount("tmpfs", "/etc", "tmpfs", 0, "mode=755") })
	h.Must(func() error {
		return errors.Join(os.Mkdir("/etc/tunneld", 0o755), os.WriteFile("/etc/tunneld/tunneld.toml", []byte("not for users"), 0o644))
	})
	h.Env = []string{"HOME=" + home, "TUNNELD_USERSPACE=true"}
	daemon := h.Tunneld("daemon").AsNobody().Start()
	daemon.Await("its start", func() bool { return strings.Contains(daemon.Log(), "daemon started") })
}
