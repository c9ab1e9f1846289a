//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

const metricsAt = "127.0.0.1:9107"

// scrape returns the value of each series, by its name without the prefix.
func scrape(t *testing.T, h *lab.Host) map[string]float64 {
	t.Helper()
	conn, err := h.Dial(netip.MustParseAddrPort(metricsAt))
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	values := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		if line, ok := strings.CutPrefix(line, "tunneld_"); ok {
			series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			values[series], err = strconv.ParseFloat(value, 64)
			require.NoError(t, err)
		}
	}
	return values
}

func TestMetrics(t *testing.T) {
	l := newLab(t)
	session := l.Host("server", lab.Public).Boot("--metrics", metricsAt).HostSession("--listen-tcp", ":443")
	alone := len(scrape(t, session.Host.Host))
	a := session.Join(l.Host("a", lab.Web), "--metrics", "9107")
	b := session.Join(l.Host("b", lab.Home))
	b.ServeEcho(echoPort)
	a.AwaitPing(b.Self.IPv4)
	echoMegabyte(t, a, b.Self.IPv4)

	up := scrape(t, a.Host)
	assert.InDelta(t, 3, up["members"], 0)
	assert.InDelta(t, 1, up[`servers_connected{transport="tcp"}`], 0)
	assert.NotZero(t, up[`peers{path="relay"}`])
	for _, series := range []string{`tunnel_bytes_total{direction="rx"}`, `tunnel_bytes_total{direction="tx"}`, `path_bytes_total{direction="tx",path="relay"}`} {
		assert.InDelta(t, 1.5*(1<<20), up[series], 1<<19, series)
	}
	assert.Contains(t, a.Tunneld("status").Must(), "is reached by TCP")
	server := scrape(t, session.Host.Host)
	assert.Len(t, server, alone, "the series grew with the roster")
	assert.Greater(t, server["relay_bytes_total"], float64(2<<20))
	assert.InDelta(t, 3, server["rendezvous_members"], 0)
	for _, n := range []*lab.Node{session.Host, a, b} {
		assert.NotRegexp(t, "level=(WARN|ERROR)", n.Daemon.Log())
		assert.Less(t, strings.Count(n.Daemon.Log(), "\n"), 6, n.Daemon.Log())
	}

	a.Tunneld("down").Must()
	assert.Zero(t, scrape(t, a.Host)["up"])
	a.Up()
	again := scrape(t, a.Host)
	assert.InDelta(t, 1, again["up"], 0)
	for series, value := range up {
		if strings.Contains(series, "_total") {
			assert.GreaterOrEqual(t, again[series], value, series)
		}
	}
}

func TestMetricsOfARendezvous(t *testing.T) {
	l := newLab(t)
	server, other := l.Host("server", lab.Public), l.Host("other", lab.Public)
	_, locator := server.Rendezvous("--metrics", metricsAt)
	l.Host("host", lab.Home).Boot().HostSession("--rendezvous", locator)
	values := scrape(t, server)
	assert.InDelta(t, 1, values["rendezvous_sessions"], 0)
	assert.InDelta(t, 1, values[`rendezvous_bindings{transport="udp"}`], 0)

	other.Listen(9107)
	for _, command := range []string{"daemon", "rendezvous"} {
		assertRefused(t, other.Tunneld(command, "--metrics", ":9107"), `metrics at :9107.*in\s+use.*--metrics`)
		assertRefused(t, other.Tunneld(command, "--metrics", "192.0.2.1:9108"), `address\s+of\s+this\s+machine`)
	}
}

func TestBusyServerPortAdvisesWhatCanBeDone(t *testing.T) {
	server := newLab(t).Host("server", lab.Public)
	server.ListenUDP(6108)
	assertRefused(t, server.Tunneld("rendezvous"), `^\D*6108\D*--port\s*$`)
	assertRefused(t, server.Boot().Tunneld("up", "--host"), `^\D*6108 is already in use; stop the program that has it, or host without\D*$`)
}

func TestWatchOutlivesTheDaemon(t *testing.T) {
	_, a, b := twoHomes(newLab(t))
	text, lines := a.Tunneld("status", "--watch").Start(), a.Tunneld("status", "--watch", "--json").Start()
	shows := func(p *lab.Process, want string) {
		from := len(p.Log())
		p.Await(want, func() bool { return strings.Contains(p.Log()[from:], want) })
	}
	pings := a.StartPings(b.Self.IPv4, pingInterval)
	shows(text, "bit/s")
	shows(lines, `"tx_bytes_per_second":`)
	pings.Stop()

	a.Daemon.Kill()
	shows(text, "waiting for the daemon")
	a.Restart()
	shows(text, "peers online")
	for _, p := range []*lab.Process{text, lines} {
		require.NoError(t, syscall.Kill(p.PID(), syscall.SIGINT))
		assert.Zero(t, p.Wait())
		assert.NotContains(t, p.Log(), "\x1b")
	}
}
