//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func nameServerOf(n *lab.Node) string { return lab.JSON[api.DNS](n.Host, "dns").NameServer.String() }

func assertVerdict(t *testing.T, h *lab.Host, verdict string, args ...string) {
	t.Helper()
	assert.Contains(t, h.Command("dig", append([]string{"+tries=1", "+time=2"}, args...)...).Try().Stdout, verdict, "%s asks %v", h.Name, args)
}

func TestContainersAndGuestsResolveNames(t *testing.T) {
	l := newLab(t)
	h := l.Host("server", lab.Public)
	serveLAN(h, printerAddr)
	session := h.Boot().HostSession()
	server, a, secret := session.Host, session.Join(l.Host("a", lab.Home)), session.Join(l.Host("secret", lab.Home))
	at := nameServerOf(server)
	assert.NotContains(t, server.Run("nft", "list", "tables"), at, "nobody is behind it yet")
	box, phone := h.Container("box"), addPhone(t, l, server, "phone")
	server.Tunneld("dns", "add", "wiki", "a").Must()
	server.Tunneld("policy", "set", "-").Input("[[allow]]\nfrom = [\"phone\", \"server\"]\nto = [\"a\"]\nports = [\"*\"]\n").Must()

	assert.Equal(t, []string{at, "tunnel.internal"}, phone.field("DNS"))
	for _, asker := range []*lab.Host{box, phone.Host} {
		writeConf(asker, "nameserver "+at+"\nsearch tunnel.internal\n") // as Docker and wg-quick do
		awaitName(l, asker, "wiki", a.Self.IPv4)
		asker.AwaitPing(a.Self.IPv4)
		assert.Equal(t, printerAddr, lookUp(asker, "www.example"))
		assert.Equal(t, "a.tunnel.internal.", dig(asker, "+tcp", "-x", a.Self.IPv4.String()))
	}
	assert.Equal(t, secret.Self.IPv4, lookUp(box, "secret"))
	assertVerdict(t, phone.Host, "NXDOMAIN", "secret.tunnel.internal")
	assertVerdict(t, phone.Host, "NXDOMAIN", "-x", secret.Self.IPv4.String())
	assert.False(t, phone.Ping(server.Self.IPv4), "lookups must open nothing else of the gateway")

	server.Tunneld("members", "expire", "phone", "now").Must()
	assertVerdict(t, phone.Host, "REFUSED", "a.tunnel.internal")
}

func TestASitesDnsmasqResolvesNames(t *testing.T) {
	o := newOffice(t)
	server, printer := o.session.Host, o.printer
	at, corp := nameServerOf(server), netip.MustParseAddr("192.0.2.7")
	startDnsmasq(o.a.Host, corp, "--bind-interfaces", "--listen-address="+o.a.Self.IPv4.String())
	server.Tunneld("dns", "forward", "www.example", "a").Must()
	o.gate.Tunneld("routes", "offer", officeLAN, "--no-nat").Must()
	server.Tunneld("routes", "approve", "gate", officeLAN).Must()
	printer.IP("route add %s/16 via 192.168.50.2", at)
	serveLAN(printer, printerAddr, "--server=/tunnel.internal/"+at)

	o.Await("the router to answer", func() bool { return dig(printer, "@"+at, "a.tunnel.internal") != "" })
	assert.Equal(t, o.a.Self.IPv4, lookUp(printer, "a.tunnel.internal"))
	o.Await("the forward", func() bool { return dig(printer, "@"+at, "www.example") == corp.String() })
	assertVerdict(t, printer, "REFUSED", "@"+at, "other.example")
	assertVerdict(t, printer, "REFUSED", "@"+at, "-b", printer.Addr.String(), "a.tunnel.internal") // from outside the site

	server.Tunneld("policy", "set", "-").Input("[[allow]]\nfrom = [\"" + officeLAN + "\", \"gate\"]\nto = [\"server\"]\nports = [\"*\"]\n").Must()
	o.Await("a's name to be hidden", func() bool { return dig(printer, "@"+at, "a.tunnel.internal") == "" })
	assert.Equal(t, server.Self.IPv4.String(), dig(printer, "@"+at, "server.tunnel.internal"))
	assertVerdict(t, printer, "REFUSED", "@"+at, "www.example")
}
