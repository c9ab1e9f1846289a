//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func notices(n *lab.Node) string { return strings.Join(n.Status().Notices, "\n") }

func TestRecords(t *testing.T) {
	l := newLab(t)
	session, a := lanMember(l)
	admin, b := session.Host, session.Join(l.Host("b", lab.Home))
	for _, member := range []string{"b", "server"} {
		admin.Tunneld("members", "tag", member, "web").Must()
	}
	assert.Contains(t, admin.Tunneld("dns", "add", "Wiki.Tunnel.Internal.", "B").Must(), "from wiki.tunnel.internal to b.")
	admin.Tunneld("dns", "add", "*.apps", "wiki").Must()
	admin.Tunneld("dns", "add", "web", "tag:web").Must()
	admin.Tunneld("dns", "add", "site", "www.example").Must()
	admin.Tunneld("dns", "add", "db.apps", officeAddr.String(), officeAddr6.String()).Must()
	awaitName(l, a.Host, "db.apps", officeAddr)
	assert.Equal(t, officeAddr6.String(), dig(a.Host, "db.apps.tunnel.internal", "AAAA"))
	assert.Equal(t, b.Self.IPv4, lookUp(a.Host, "X.y.Apps.tunnel.internal."))
	assert.Equal(t, printerAddr, lookUp(a.Host, "site"))
	assert.Equal(t, b.Self.IPv6.String(), dig(a.Host, "+tcp", "wiki.tunnel.internal", "AAAA"))
	assert.ElementsMatch(t, []string{admin.Self.IPv4.String(), b.Self.IPv4.String()}, strings.Fields(dig(a.Host, "web.tunnel.internal")))

	for typed, want := range map[string]string{
		"add b 192.0.2.1": "hide the member b", "add wiki x.apps": "loop", "add * b": "narrower", "remove b": "no record or forward",
		"domain com": "too much", "domain lan": "too much", "forward . b": "every name", "forward co.uk b": "too much",
		"forward tunnel.internal b": "loop", "forward corp.example 127.0.0.53": "loop", "forward " + b.Self.IPv4.String() + "/24 b": "own range",
		"forward corp.example " + nameServerOf(admin): "loop",
	} {
		assertRefused(t, admin.Tunneld(strings.Fields("dns "+typed)...), want)
	}
	assertRefused(t, a.Tunneld("dns", "add", "mine", "a"), "server")
	assertRefused(t, admin.Tunneld("members", "rename", "a", "wiki"), "a record is already named wiki")

	b.Tunneld("down").Must()
	admin.Tunneld("members", "rename", "b", "nas").Must()
	admin.Tunneld("dns", "remove", "SITE.").Must()
	admin.Tunneld("dns", "domain", "Acme.Internal.").Must()
	awaitName(l, a.Host, "x.apps", b.Self.IPv4)
	awaitName(l, a.Host, "x.apps.acme.internal.", b.Self.IPv4)
	assert.Contains(t, a.Run("getent", "hosts", b.Self.IPv4.String()), "nas.acme.internal")
	assert.Zero(t, lookUp(a.Host, "site"))
	assert.Zero(t, lookUp(a.Host, "nas.tunnel.internal."))
	l.Await("the tag to lose b", func() bool { return dig(a.Host, "web.acme.internal") == admin.Self.IPv4.String() })

	a.Tunneld("down").Must()
	assert.Equal(t, lanConf, readConf(a.Host))
	assert.Contains(t, lab.JSON[api.DNS](a.Host, "dns").Records, api.DNSRecord{Name: "wiki", Targets: []string{"nas"}})
}

// longAnswer is more addresses than a datagram holds.
const longAnswer = 100

// serveCorp answers for corp.example, in which mail is at officeAddr.
func serveCorp(h *lab.Host, flags ...string) {
	for i := range longAnswer {
		flags = append(flags, fmt.Sprintf("--host-record=big.corp.example,192.0.2.%d", i+1))
	}
	startDnsmasq(h, printerAddr, append(flags, "--host-record=mail.corp.example,"+officeAddr.String())...)
}

func TestForwardsUnderEachResolver(t *testing.T) {
	o := newOffice(t)
	admin := o.session.Host
	serveCorp(o.printer)
	serveCaller(o.printer)
	serveLAN(admin.Host, abroadAddr)
	var askers []*lab.Node
	for name, manager := range map[string]func(*lab.Host){"file": func(*lab.Host) {}, "resolved": startResolved, "openresolv": installOpenresolv} {
		h := o.Host(name, lab.Home)
		lan := serveLAN(h, printerAddr)
		withDebian(t)(h)
		manager(h)
		askers = append(askers, o.join(h))
		defer func() { assert.NotContains(t, lan.Log(), "mail.corp", "a lookup leaked from %s", name) }()
	}
	app := o.session.Join(o.Host("app", lab.Home), "--userspace", "--socks", "1080")

	assert.Contains(t, admin.Tunneld("dns", "forward", "Corp.Example.", officeAddr.String()).Must(), "no approved route leads to it")
	admin.Tunneld("dns", "forward", officeLAN, officeAddr.String()).Must()
	admin.Tunneld("dns", "domain", "vpn.corp.example").Must()
	admin.Tunneld("dns", "add", "post", "mail.corp.example").Must()
	o.Await("a notice", func() bool { return strings.Contains(notices(app), "no approved route") })
	o.route(o.gate, app, officeLAN)
	admin.Tunneld("routes", "offer", "exit").Must()
	admin.Tunneld("routes", "approve", "server", "exit").Must()

	assertForwarded := func(n *lab.Node) {
		awaitName(o.Lab, n.Host, "post.vpn.corp.example.", officeAddr)
		assert.Equal(t, officeAddr, lookUp(n.Host, "mail.corp.example"), n.Name)
		assert.Equal(t, app.Self.IPv4, lookUp(n.Host, "app"), n.Name)
		assert.Equal(t, "mail.corp.example.", dig(n.Host, "-x", officeAddr.String()), n.Name)
		for _, transport := range []string{"+notcp", "+tcp"} {
			assert.Len(t, strings.Fields(dig(n.Host, transport, "big.corp.example")), longAnswer, "%s %s", n.Name, transport)
		}
		assert.Empty(t, notices(n), n.Name)
	}
	for _, n := range append(askers, o.gate) {
		o.Await("the route", func() bool { return routeVia(n, officeLAN, o.gate).Approved })
		assertForwarded(n)
		o.Await("the approval", func() bool { return n.Tunneld("exit-node", "server").Try().Status == 0 })
		awaitName(o.Lab, n.Host, "www.example.", abroadAddr)
		assertForwarded(n)
	}
	for _, host := range []string{"mail.corp.example", "post"} {
		curlSOCKS(app.Host, host).Must()
	}
	assertSOCKSReply(t, app.Host, "nobody.corp.example", 4)

	admin.Tunneld("dns", "remove", officeLAN).Must()
	o.gate.Tunneld("routes", "withdraw", officeLAN).Must()
	o.gate.Tunneld("routes", "offer", officeLAN, "--as", "172.30.1.0/24").Must()
	admin.Tunneld("routes", "approve", "gate", "172.30.1.0/24").Must()
	admin.Tunneld("dns", "forward", "corp.example", "172.30.1.9").Must()
	for _, n := range []*lab.Node{o.gate, o.a} {
		o.Await("the new server", func() bool { return strings.Contains(n.Tunneld("dns").Must(), "172.30.1.9") })
		awaitName(o.Lab, n.Host, "mail.corp.example.", officeAddr)
	}

	o.gate.Tunneld("set", "--dns=false").Must()
	for _, command := range []string{"status", "doctor", "dns"} {
		assert.Contains(t, o.gate.Tunneld(command).Try().Stdout, "With names turned off", command)
	}

	admin.Tunneld("dns", "forward", "corp.example", "gate:5353").Must()
	o.Await("doctor to miss the server", func() bool {
		return strings.Contains(o.a.Tunneld("doctor").Try().Stdout, "gate:5353")
	})
	assert.Contains(t, notices(o.a), "no name server answered")
	admin.Tunneld("policy", "set", "-").Input("[[allow]]\nfrom = [\"*\"]\nto = [\"*\"]\nports = [\"tcp:80\"]\n").Must()
	o.Await("a notice", func() bool { return strings.Contains(notices(o.a), "allow udp:5353") })
}

// The rendezvous is named in the forwarded domain, and the name server runs on a member.
func TestAForwardNeverLoops(t *testing.T) {
	l := newLab(t)
	server, h, resolved := l.Host("server", lab.Public), l.Host("a", lab.Home), l.Host("b", lab.Home)
	for _, machine := range []*lab.Host{server, h, resolved} {
		serveLAN(machine, printerAddr, "--host-record=meet.corp.example,"+server.Addr.String())
	}
	withDebian(t)(resolved)
	startResolved(resolved)
	session := server.Boot().HostSession("--advertise", "meet.corp.example")
	admin, a, b := session.Host, session.Join(h), session.Join(resolved)
	assertRefused(t, admin.Tunneld("dns", "domain", "corp.example"), "hide meet.corp.example")

	relay := a.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--strict-order", "--bind-interfaces", "--listen-address="+a.Self.IPv4.String()).Start()
	relay.Await("dnsmasq", func() bool { return dig(server, "@"+a.Self.IPv4.String(), "www.example") == printerAddr.String() })
	assertRefused(t, admin.Tunneld("dns", "forward", "corp.example", "a"), "makes a loop")

	serveCorp(resolved, "--bind-interfaces", "--listen-address="+b.Self.IPv4.String())
	admin.Tunneld("dns", "forward", "corp.example", "b").Must()
	for _, n := range []*lab.Node{a, b} {
		awaitName(l, n.Host, "mail.corp.example.", officeAddr)
		require.Equal(t, netip.Addr{}, lookUp(n.Host, "meet.corp.example."))
		n.Restart()
		l.Await("the rendezvous, which is known by name", func() bool { return n.Status().Servers[0].Connected })
		awaitName(l, n.Host, "mail.corp.example.", officeAddr)
	}
}
