//go:build linux

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/lab"
)

// lanConf has Windows line ends in places, and no newline at its end.
const lanConf = "# from DHCP\r\nsearch lan\noptions rotate ndots:1\nnameserver 127.0.0.2"

var printerAddr = netip.MustParseAddr("192.0.2.1")

// serveLAN starts dnsmasq at 127.0.0.2, where printer.lan and www.example have
// the given address.
func serveLAN(h *lab.Host, addr netip.Addr, flags ...string) *lab.Process {
	server := h.Command("dnsmasq", append(flags, "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--log-queries",
		"--bind-interfaces", "--listen-address=127.0.0.2", "--local=/#/",
		"--host-record=printer.lan,www.example,"+addr.String())...).Start()
	server.Await("dnsmasq", func() bool { return strings.Contains(server.Log(), "started") })
	writeConf(h, lanConf)
	return server
}

func writeConf(h *lab.Host, text string) {
	h.Command("sh", "-c", "cat >/etc/resolv.conf").Input(text).Must()
}

func readConf(h *lab.Host) string { return h.Command("cat", "/etc/resolv.conf").Try().Stdout }

// lookUp returns the IPv4 address that the C library finds, or the zero Addr.
func lookUp(h *lab.Host, name string) netip.Addr {
	first, _, _ := strings.Cut(h.Command("getent", "ahostsv4", name).Try().Stdout, " ")
	addr, _ := netip.ParseAddr(first)
	return addr
}

func awaitName(l *lab.Lab, h *lab.Host, name string, want netip.Addr) {
	l.Await(name+" to resolve to "+want.String(), func() bool { return lookUp(h, name) == want })
}

// lanMember joins a machine that has a LAN resolver, after prepare has had its way.
func lanMember(l *lab.Lab, prepare ...func(*lab.Host)) (*lab.Session, *lab.Node) {
	session, h := hostOnServer(l), l.Host("a", lab.Home)
	serveLAN(h, printerAddr)
	for _, f := range prepare {
		f(h)
	}
	return session, session.Join(h)
}

func TestNamesFollowTheRoster(t *testing.T) {
	l := newLab(t)
	session, a := lanMember(l)
	b := session.Join(l.Host("b", lab.Home))
	awaitName(l, a.Host, "b", b.Self.IPv4)
	assert.Equal(t, b.Self.IPv4, lookUp(a.Host, "B.Tunnel.Internal"))
	assert.Contains(t, a.Run("getent", "hosts", b.Self.IPv6.String()), "b.tunnel.internal")
	assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))

	session.Host.Tunneld("members", "rename", "b", "nas").Must()
	awaitName(l, a.Host, "nas", b.Self.IPv4)

	a.Tunneld("set", "--dns=false").Must()
	l.Await("names to be off", func() bool { return readConf(a.Host) == lanConf })
	a.Tunneld("set", "--dns").Must()
	awaitName(l, a.Host, "nas", b.Self.IPv4)
	a.Daemon.Stop()
	assert.Equal(t, lanConf, readConf(a.Host))
}

func TestNamesSurviveCrashesAndDHCP(t *testing.T) {
	l := newLab(t)
	session, a := lanMember(l)
	server := session.Host.Self.IPv4
	awaitName(l, a.Host, "server", server)
	a.Daemon.Kill()
	assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))
	a.Tunneld("down").Must()
	assert.Equal(t, lanConf, readConf(a.Host))

	a.Restart()
	a.Up()
	awaitName(l, a.Host, "server", server)
	const renewed = "nameserver 127.0.0.2\n"
	writeConf(a.Host, renewed)
	awaitName(l, a.Host, "server", server)
	a.Restart()
	a.Tunneld("down").Must()
	assert.Equal(t, renewed, readConf(a.Host))
}

func TestNamesOfTwoSessions(t *testing.T) {
	for _, first := range []int{0, 1} {
		t.Run("", func(t *testing.T) {
			l := newLab(t)
			session, a := lanMember(l)
			work := l.Host("work", lab.Public).Boot().HostSession()
			const socket = "/run/work.sock"
			second := a.Tunneld("daemon", "--socket", socket, "--state-dir", a.Dir+"/work", "--port", "7107", "--interface", "work0").Start()
			second.AwaitSocket(socket).Close()
			a.Tunneld("up", "--socket", socket, work.Invite).Must()

			daemons, hosts := []*lab.Process{a.Daemon, second}, []*lab.Node{session.Host, work.Host}
			for _, host := range hosts {
				awaitName(l, a.Host, host.Name, host.Self.IPv4)
			}
			assert.Zero(t, lookUp(a.Host, "nobody"))
			daemons[first].Stop()
			assert.Equal(t, hosts[1-first].Self.IPv4, lookUp(a.Host, hosts[1-first].Name))
			assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))
			daemons[1-first].Stop()
			assert.Equal(t, lanConf, readConf(a.Host))
		})
	}
}

func TestNamesOnAReadOnlyFileAreANotice(t *testing.T) {
	l := newLab(t)
	_, a := lanMember(l, func(h *lab.Host) {
		h.Run("sh", "-ec", "mount --bind /etc/resolv.conf /etc/resolv.conf; mount -o remount,bind,ro /etc/resolv.conf")
	})
	l.Await("a notice", func() bool { return strings.Contains(strings.Join(a.Status().Notices, ""), "read-only") })
	assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))
	a.Tunneld("down").Must()
}

func TestSetOperator(t *testing.T) {
	l := newLab(t)
	host := hostOnServer(l).Host
	if host.Command("true").AsNobody().Try().Status != 0 {
		t.Skip("the lab has only one user")
	}
	assertRefused(t, host.Tunneld("invite").AsNobody(), "sudo")
	host.Tunneld("set", "--operator", "nobody", "--portmap=false", "--spray=off").Must()
	host.Restart()
	host.Tunneld("invite").AsNobody().Must()
	require.JSONEq(t, `{"dns": true, "log-level": "WARN", "operator": "nobody", "portmap": false, "spray": false}`,
		host.Tunneld("set", "--log-level", "warn", "--json").AsNobody().Must())
	assertRefused(t, host.Tunneld("set", "--operator", "").AsNobody(), "change the operator")
	assert.Equal(t, 2, host.Tunneld("set", "--operator", "no such user").Try().Status)

	host.Tunneld("set", "--operator", "").Must()
	assertRefused(t, host.Tunneld("down").AsNobody(), "sudo")
	host.Tunneld("down").Must()
	assert.NotContains(t, host.Daemon.Log(), "msg=down")
}
