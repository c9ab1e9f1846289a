//go:build linux

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func (o *office) useExit(user *lab.Node) {
	o.route(o.gate, user, "exit")
	user.Tunneld("exit-node", "gate").Must()
}

// assertBlocked checks that nothing from n so much as arrives at site.
func assertBlocked(t *testing.T, n *lab.Node, site *lab.Host, when string) {
	t.Helper()
	tap := site.Tap()
	for _, addr := range []netip.Addr{site.Addr, site.Addr6} {
		n.Command("bash", "-c", "echo leak > /dev/udp/"+addr.String()+"/9").Try()
	}
	n.Router.Machine.AwaitPing(site.Addr) // a leak would have arrived first
	for _, packet := range tap.Stop() {
		assert.NotContains(t, string(packet.Bytes), "leak", "%s, from %s", when, packet.From)
	}
}

func TestExitNode(t *testing.T) {
	o := newOffice(t)
	site, neighbour := o.Host("site", lab.Public), o.a.Router.Host("neighbour")
	web := site.Listen(80)
	clean := stateWhenDown(o.a)
	o.useExit(o.a)
	o.a.AwaitPing(site.Addr)
	assert.Equal(t, o.gate.Public(), seenFrom(t, o.a.Host, web, site.Addr))
	assert.Equal(t, o.gate.Addr6, seenFrom(t, o.a.Host, web, site.Addr6))
	assert.Equal(t, o.a.Addr, seenFrom(t, o.a.Host, neighbour.Listen(80), neighbour.Addr))
	assert.Contains(t, o.a.Tunneld("exit-node").Must(), "gate")

	o.a.Daemon.Kill()
	assertBlocked(t, o.a, site, "with our daemon dead")
	o.a.AwaitPing(neighbour.Addr)
	o.a.Restart()
	o.a.AwaitPing(site.Addr)
	assert.Equal(t, o.gate.Public(), seenFrom(t, o.a.Host, web, site.Addr))

	o.gate.Daemon.Kill()
	assertBlocked(t, o.a, site, "with the exit dead")
	o.session.Host.Tunneld("members", "remove", "gate").Must()
	o.Await("status to explain the block", func() bool {
		return strings.Contains(o.a.Tunneld("status").Must(), "gate was removed from the session")
	})
	assertBlocked(t, o.a, site, "with the exit removed")

	o.a.Daemon.Kill()
	o.a.Tunneld("down").Must()
	assert.Equal(t, clean, kernelState(o.a.Host), "after a down with no daemon")

	// The block holds from the daemon's start, even if the tunnel cannot come up.
	o.a.Restart()
	o.a.Up()
	o.a.Daemon.Kill()
	o.a.IP("rule del priority 6109")
	o.a.ListenUDP(6107)
	o.a.Restart()
	assert.Contains(t, o.a.Tunneld("status").Must(), "The internet is blocked")
	assertBlocked(t, o.a, site, "with the tunnel unable to come up")
	o.a.Tunneld("exit-node", "off").Must()
	assert.Equal(t, o.a.Public(), seenFrom(t, o.a.Host, web, site.Addr))
	assert.Equal(t, clean, kernelState(o.a.Host), "after exit-node off")
}

func TestExitNodeSparesInbound(t *testing.T) {
	o := newOffice(t)
	vps, admin := o.join(o.Host("vps", lab.Public)), o.Host("admin", lab.Public)
	const ssh, web = 22, 80
	vps.ServeEcho(ssh)
	vps.ServeEcho(web)
	addrs := []netip.Addr{vps.Addr, vps.Addr6}
	session, err := admin.Dial(netip.AddrPortFrom(vps.Addr, ssh))
	require.NoError(t, err)
	defer session.Close()

	o.useExit(vps)
	vps.AwaitPing(admin.Addr)
	assert.Equal(t, o.gate.Public(), seenFrom(t, vps.Host, admin.Listen(web), admin.Addr))
	_, err = lab.Echo(session, []byte(plainText))
	require.NoError(t, err, "a session from before was cut")

	for _, when := range []string{"with the exit in use", "with the daemon dead"} {
		for _, addr := range addrs {
			admin.AwaitPing(addr)
			conn, err := admin.Dial(netip.AddrPortFrom(addr, web))
			require.NoError(t, err, when)
			_, err = lab.Echo(conn, []byte(plainText))
			require.NoError(t, err, when)
			conn.Close()
		}
		if vps.Daemon.Running() {
			vps.Daemon.Kill()
		}
	}
	vps.Tunneld("exit-node", "off").Must() // with no daemon
	assert.Equal(t, vps.Addr, seenFrom(t, vps.Host, admin.Listen(ssh), admin.Addr))
}

func TestLookupsStayIn(t *testing.T) {
	o := newOffice(t)
	neighbour := o.a.Router.Host("neighbour")
	o.useExit(o.a)
	asks := func() (sent int) {
		tap := neighbour.Tap()
		for _, addr := range []netip.Addr{neighbour.Addr, neighbour.Addr6} {
			o.a.Command("bash", "-c", "echo secret > /dev/udp/"+addr.String()+"/53").Try()
			o.a.AwaitPing(addr) // the datagram would have arrived first
		}
		for _, packet := range tap.Stop() {
			sent += strings.Count(string(packet.Bytes), "secret")
		}
		return sent
	}
	assert.Zero(t, asks(), "with the exit in use")
	o.a.Daemon.Kill()
	o.Await("the interface to go", func() bool { return !strings.Contains(o.a.Run("ip", "link"), "tunnel0") })
	assert.Zero(t, asks(), "after a crash")
	assert.Contains(t, o.a.Tunneld("status").Try().Stderr, "exit-node off")
	o.a.Restart()
	o.a.AwaitPing(o.session.Host.Addr)
	assert.Zero(t, asks(), "after a start")
	o.a.Daemon.Stop()
	assert.Zero(t, asks(), "after a stop")
	o.a.Tunneld("down").Must()
	assert.Equal(t, 2, asks(), "after down")
	assert.NotContains(t, o.a.Tunneld("status").Try().Stderr, "exit-node off")
}

func TestNoBlockOutlivesAMembership(t *testing.T) {
	o := newOffice(t)
	clean := stateWhenDown(o.a)
	o.route(o.gate, o.a, "exit")
	useExitAndBeRemoved := func() {
		o.a.Tunneld("exit-node", "gate").Must()
		o.session.Host.Tunneld("members", "remove", o.a.Self.Name).Must()
		o.Await("a to hear of its removal", func() bool { return o.a.Status().State == api.StateRemoved })
	}
	useExitAndBeRemoved()
	assert.Contains(t, doctorFindings(t, o.a)[0].Text, "was removed")
	o.a.Up(o.session.Host.Invite())
	assert.Nil(t, o.a.Status().ExitNode)
	assert.Equal(t, clean, stateWhenDown(o.a), "after joining again")

	useExitAndBeRemoved()
	o.a.Tunneld("leave").Must()
	assert.Equal(t, clean, kernelState(o.a.Host), "after leave")
}

func TestAnExitThatThePolicyForbidsIsExplained(t *testing.T) {
	o := newOffice(t)
	o.useExit(o.a)
	for _, to := range []string{"gate", "internet"} {
		o.session.Host.Tunneld("policy", "set", "-").Input("[[allow]]\nfrom = ['a']\nto = ['" + to + "']\nports = ['*']").Must()
		o.Await("status to follow the policy", func() bool {
			return strings.Contains(o.a.Status().ExitNode.Problem, "policy") == (to != "internet")
		})
	}
}

func TestSegmentsAreClampedToTheNarrowerLAN(t *testing.T) {
	o := newOffice(t)
	o.route(o.gate, o.a, officeLAN)
	o.a.AwaitPing(officeAddr)
	o.gate.IP("link set eth0 mtu 1300")
	for _, h := range []*lab.Host{o.a.Host, o.printer} {
		h.Nft(`table ip mss { chain c { type filter hook input priority 0; tcp option maxseg size > 1260 drop; }; }`)
	}
	o.printer.ServeEcho(echoPort)
	echoMegabyte(t, o.a, officeAddr)
}
