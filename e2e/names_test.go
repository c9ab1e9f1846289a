//go:build linux

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

// lanConf has Windows line ends in places, and no newline at its end.
const lanConf = "# from DHCP\r\nsearch lan\noptions rotate ndots:1\nnameserver 127.0.0.2"

var printerAddr = netip.MustParseAddr("192.0.2.1")

// startDnsmasq starts a server that gives printer.lan and www.example an address.
func startDnsmasq(h *lab.Host, addr netip.Addr, flags ...string) *lab.Process {
	server := h.Command("dnsmasq", append(flags, "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--log-queries",
		"--local=/#/", "--host-record=printer.lan,www.example,"+addr.String())...).Start()
	server.Await("dnsmasq", func() bool { return strings.Contains(server.Log(), "started") })
	return server
}

// serveLAN has the machine ask a dnsmasq at 127.0.0.2.
func serveLAN(h *lab.Host, addr netip.Addr, flags ...string) *lab.Process {
	server := startDnsmasq(h, addr, append(flags, "--bind-interfaces", "--listen-address=127.0.0.2")...)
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

// dig returns the records that the machine's first server gives, one on a line.
func dig(h *lab.Host, args ...string) string {
	return strings.TrimSpace(h.Command("dig", append([]string{"+short", "+tries=1", "+time=2"}, args...)...).Try().Stdout)
}

func setIPv6(h *lab.Host, iface string, on bool) {
	h.Sysctl("ipv6/conf/"+iface+"/disable_ipv6", map[bool]string{true: "0", false: "1"}[on])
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
			work := l.Host("work", lab.Public).Boot().HostSession("--range", "172.29.0.0/16") // a drawn one may be the other session's
			const socket = "/run/work.sock"
			second := a.Tunneld("daemon", "--socket", socket, "--state-dir", a.Dir+"/work", "--port", "7107", "--interface", "work0").Start()
			second.AwaitSocket(socket).Close()
			a.Tunneld("up", "--socket", socket, work.Invite).Must()

			daemons, hosts := []*lab.Process{a.Daemon, second}, []*lab.Node{session.Host, work.Host}
			for _, host := range hosts {
				awaitName(l, a.Host, host.Name, host.Self.IPv4)
			}
			assert.Zero(t, lookUp(a.Host, "nobody"))
			for _, host := range hosts { // either daemon may be the one that programs ask
				host.Tunneld("dns", "domain", host.Name+".internal").Must()
				startDnsmasq(host.Host, printerAddr, "--address=/"+host.Name+".example/"+host.Self.IPv4.String())
				host.Tunneld("dns", "forward", host.Name+".example", host.Name).Must()
				awaitName(l, a.Host, "www."+host.Name+".example.", host.Self.IPv4)
				assert.Equal(t, host.Self.IPv4, lookUp(a.Host, host.Name+"."+host.Name+".internal."))
			}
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
	assert.Contains(t, a.Tunneld("doctor").Try().Stdout, "read-only")
	assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))
	a.Tunneld("down").Must()
}

func TestNamesBesideAServerOnEveryAddress(t *testing.T) {
	for _, order := range []string{"earlier", "later"} {
		t.Run(order, func(t *testing.T) {
			l := newLab(t)
			session, h := hostOnServer(l), l.Host("a", lab.Home)
			if order == "earlier" {
				startDnsmasq(h, printerAddr)
			}
			a := session.Join(h)
			awaitName(l, h, "server", session.Host.Self.IPv4)
			if order == "later" {
				assert.NotContains(t, a.Run("ss", "-Hltun"), ":53 ", "not every server shares its port")
				startDnsmasq(h, printerAddr)
			}
			a.Run("nft", "flush", "ruleset")
			for _, transport := range []string{"+notcp", "+tcp"} {
				assert.Equal(t, session.Host.Self.IPv4.String(), dig(h, transport, "server.tunnel.internal"))
				assert.Equal(t, printerAddr.String(), dig(h, transport, "www.example"))
				assert.Equal(t, printerAddr.String(), dig(session.Host.Host, transport, "@"+a.Self.IPv4.String(), "www.example"))
			}
			assert.Empty(t, a.Status().Notices)
			a.Daemon.Kill()
			assert.Equal(t, printerAddr, lookUp(h, "www.example"))
			assert.Empty(t, a.Run("nft", "list", "ruleset"))
		})
	}
}

func TestAAAAOnlyWhereIPv6Works(t *testing.T) {
	l := newLab(t)
	session, h := hostOnServer(l), l.Host("b", lab.Home)
	setIPv6(h, "all", false)
	b, a := session.Join(h), session.Join(l.Host("a", lab.Home))
	awaitName(l, a.Host, "b", b.Self.IPv4)
	awaitName(l, b.Host, "a", a.Self.IPv4)
	first := func(from, of *lab.Node) string { return strings.Fields(from.Run("getent", "ahosts", of.Name))[0] }
	assert.Equal(t, b.Self.IPv4.String(), first(a, b))
	assert.Empty(t, dig(b.Host, "a", "AAAA"), "the asker has none")

	a.AwaitDirect(b)
	session.Host.Daemon.Kill()
	for _, on := range []bool{true, false} {
		setIPv6(h, "all", on)
		want := map[bool]netip.Addr{true: b.Self.IPv6, false: b.Self.IPv4}[on]
		l.Await("the name to lead to "+want.String(), func() bool { return first(a, b) == want.String() })
	}
}

func TestAHostNamedLikeAnAddressResolves(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	for hostname, name := range map[string]string{"10.0.0.5": "10-0-0-5", "0x10": "node-0x10"} {
		member := session.Join(l.Host(hostname, lab.Home))
		assert.Equal(t, name, member.Self.Name)
		awaitName(l, session.Host.Host, name, member.Self.IPv4)
	}
	assertRefused(t, session.Host.Tunneld("members", "rename", "server", "10"), "for an address")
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
	require.JSONEq(t,
		`{"changed": true, "console": false, "dns": true, "flow-journal": false, "flow-log": false, "fwmark": "0x1000", "log-level": "WARN", "operator": "nobody", "portmap": false, "relay-limit": "none", "spray": false}`,
		host.Tunneld("set", "--log-level", "warn", "--json").AsNobody().Must())
	assertRefused(t, host.Tunneld("set", "--operator", "").AsNobody(), "change the operator")
	assert.Equal(t, 2, host.Tunneld("set", "--operator", "no such user").Try().Status)

	host.Tunneld("set", "--operator", "").Must()
	assertRefused(t, host.Tunneld("down").AsNobody(), "sudo")
	host.Tunneld("down").Must()
	assert.NotContains(t, host.Daemon.Log(), "msg=down")
}
