//go:build linux

package e2e

import (
	"net/netip"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/testing/lab"
)

// abroadAddr is where the exit node's name server puts www.example.
var abroadAddr = printerAddr.Next()

// A café has a name server on its LAN, and a laptop that is to use an exit node.
type cafe struct {
	l       *lab.Lab
	session *lab.Session
	laptop  *lab.Host
	lan     *lab.Process
	server  *lab.Host // that lan runs on
}

func newCafe(t *testing.T) *cafe {
	t.Helper()
	t.Parallel()
	l := lab.New(t, lab.Options{IPv6: true})
	exit, router := l.Host("server", lab.Public), l.Router("cafe", lab.Home)
	meet := "--host-record=meet.example," + exit.Addr.String()
	serveLAN(exit, abroadAddr, meet)
	c := &cafe{l: l, session: exit.Boot().HostSession("--advertise", "meet.example"), laptop: router.Host("a"), server: router.Host("dns")}
	c.lan = startDnsmasq(c.server, printerAddr, meet)
	c.session.Host.Tunneld("routes", "offer", "exit").Must()
	c.session.Host.Tunneld("routes", "approve", "server", "exit").Must()
	writeConf(c.laptop, c.conf())
	return c
}

func (c *cafe) conf() string { return "nameserver " + c.server.Addr.String() + "\n" }

// assertPrivate chooses the exit node for a, and checks that the asker's lookups
// go there or nowhere until the choice is lifted.
func (c *cafe) assertPrivate(t *testing.T, a *lab.Node, asker *lab.Host, servers ...netip.Addr) {
	t.Helper()
	asker.Env = append(asker.Env, "RES_OPTIONS=timeout:1 attempts:1")
	awaitName(c.l, asker, "www.example.", printerAddr)
	c.l.Await("the approval", func() bool { return a.Tunneld("exit-node", "server").Try().Status == 0 })
	assert.Zero(t, lookUp(asker, "secret1.example."))
	awaitName(c.l, asker, "www.example.", abroadAddr)
	assert.Zero(t, lookUp(asker, "secret2.example."))
	assert.Zero(t, lookUp(asker, "secret3.lan."))
	for _, server := range servers {
		for _, transport := range []string{"+notcp", "+tcp"} {
			assert.Equal(t, abroadAddr.String(), dig(asker, transport, "@"+server.String(), "www.example"), "%s %s", transport, server)
		}
	}
	dig(asker, "-b", asker.Addr.String(), "@"+c.server.Addr.String(), "secret4.example")
	assert.Empty(t, a.Status().Notices)

	a.Daemon.Kill()
	assert.Zero(t, lookUp(asker, "secret5.example."))
	a.Restart()
	c.l.Await("the rendezvous, which is known by name", func() bool { return a.Status().Servers[0].Connected })
	awaitName(c.l, asker, "www.example.", abroadAddr)

	a.Tunneld("exit-node", "off").Must()
	c.lan.Await("a lookup to reach the LAN", func() bool {
		return lookUp(asker, "printer.lan.") == printerAddr && lookUp(asker, "www.example.") == printerAddr
	})
	assert.NotContains(t, c.lan.Log(), "secret", "a lookup leaked")
}

func TestExitTakesTheLookupsOfResolvedsOtherScopes(t *testing.T) {
	for _, scope := range []string{"global", "link"} {
		t.Run(scope, func(t *testing.T) {
			c := newCafe(t)
			withDebian(t)(c.laptop)
			startResolvedWith(c.laptop, "DNS="+c.server.Addr.String()+"\nDomains=lan ~.")
			if scope == "link" {
				c.laptop.Run("sh", "-ec", `
					export LD_LIBRARY_PATH="$(echo /run/debian/usr/lib/*/systemd)"
					/run/debian/usr/bin/resolvectl dns eth0 "$0" "$1"
					/run/debian/usr/bin/resolvectl domain eth0 lan '~.'`, c.server.Addr6.String(), c.server.Addr.String())
			}
			c.assertPrivate(t, c.session.Join(c.laptop), c.laptop, c.server.Addr, c.server.Addr6)
		})
	}
}

func TestExitTakesTheLookupsOfABridgedContainer(t *testing.T) {
	c := newCafe(t)
	box := c.laptop.Container("box")
	writeConf(box, c.conf())
	c.assertPrivate(t, c.session.Join(c.laptop), box, c.server.Addr)
}

func TestExitSparesANameServerInAContainer(t *testing.T) {
	c := newCafe(t)
	a := c.session.Join(c.laptop)
	c.l.Await("the approval", func() bool { return a.Tunneld("exit-node", "server").Try().Status == 0 })
	awaitName(c.l, c.laptop, "www.example.", abroadAddr)

	box, inside := c.laptop.Container("box"), abroadAddr.Next()
	startDnsmasq(box, inside)
	c.l.Await("its answer", func() bool { return dig(c.laptop, "@"+box.Addr.String(), "www.example") == inside.String() })
	assert.Equal(t, abroadAddr.String(), dig(box, "@"+c.server.Addr.String(), "www.example"))

	port := regexp.MustCompile(`tunneld_dns-0.0.0.0-(\d+)`).FindStringSubmatch(a.Run("nft", "list", "tables"))[1]
	assert.NotContains(t, dig(c.server, "-p", port, "@"+c.laptop.Addr.String(), "www.example"), abroadAddr.String(), "the LAN is not served")
}

// A container on the host's network has a copy of resolv.conf, and no way to the
// host's systemd-resolved but its address.
func TestExitTakesTheLookupsOfItsContainersHost(t *testing.T) {
	for _, manager := range []string{"file", "resolved"} {
		t.Run(manager, func(t *testing.T) {
			c := newCafe(t)
			withDebian(t)(c.laptop)
			if manager == "resolved" {
				startResolvedWith(c.laptop, "DNS="+c.server.Addr.String()+"\nDomains=lan")
			}
			conf, inside := readConf(c.laptop), c.laptop.Confined("tunneld")
			writeConf(inside, conf)
			c.assertPrivate(t, c.session.Join(inside), c.laptop, c.server.Addr)
			assert.Equal(t, conf, readConf(c.laptop))
		})
	}
}
