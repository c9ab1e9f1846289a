//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const officeLAN, officeLAN6 = "192.168.50.0/24", "fd50::/64"

var officeAddr, officeAddr6 = netip.MustParseAddr("192.168.50.9"), netip.MustParseAddr("fd50::9")

// An office is a member at home, and a gate on a LAN with a printer that runs
// nothing of ours. Both members have strict rp_filter.
type office struct {
	*lab.Lab
	session *lab.Session
	a, gate *lab.Node
	printer *lab.Host
}

func newOffice(t *testing.T) *office {
	t.Helper()
	t.Parallel()
	o := &office{Lab: lab.New(t, lab.Options{RTT: 10 * time.Millisecond, IPv6: true})}
	o.session = hostOnServer(o.Lab)
	o.printer = o.Router("office", lab.Home).Host("printer")
	o.printer.IP("addr add %s/24 dev eth0\naddr add %s/64 dev eth0", officeAddr, officeAddr6)
	o.gate, o.a = o.newGate("gate", 2), o.join(o.Host("a", lab.Home))
	return o
}

func (o *office) join(h *lab.Host) *lab.Node {
	h.Sysctl("ipv4/conf/all/rp_filter", "1")
	return o.session.Join(h)
}

func (o *office) newGate(name string, number int) *lab.Node {
	h := o.printer.Router.Host(name)
	h.IP("addr add 192.168.50.%d/24 dev eth0\naddr add fd50::%[1]d/64 dev eth0", number)
	return o.join(h)
}

// route offers and approves, and waits for the router and the user to hear of it.
func (o *office) route(via, user *lab.Node, routes ...string) {
	via.Tunneld(append([]string{"routes", "offer"}, routes...)...).Must()
	o.session.Host.Tunneld(append([]string{"routes", "approve", via.Name}, routes...)...).Must()
	for _, n := range []*lab.Node{via, user} {
		o.Await(n.Name+" to hear of the approval", func() bool {
			s := routeVia(n, routes[0], via)
			return s.Offered && s.Approved
		})
	}
}

func routeVia(n *lab.Node, route string, via *lab.Node) api.RouteStatus {
	for _, s := range lab.JSON[api.Routing](n.Host, "routes").Routes {
		if s.Route.String() == route && s.Via.ID == via.Self.ID {
			return s
		}
	}
	return api.RouteStatus{}
}

// kernelState is all that routing may change, and must put back.
func kernelState(h *lab.Host) string {
	return h.NetworkState() + h.Run("sh", "-c",
		"cd /proc/sys/net; grep . ipv?/conf/*/*forwarding ipv6/conf/*/accept_ra ipv4/conf/all/src_valid_mark ipv?/*fwmark*")
}

// stateWhenDown takes n down for long enough to record its kernelState.
func stateWhenDown(n *lab.Node) string {
	n.Tunneld("down").Must()
	defer n.Up()
	return kernelState(n.Host)
}

// seenFrom returns the address from which a listener sees a connection come.
func seenFrom(t *testing.T, from *lab.Host, listener net.Listener, at netip.Addr) netip.Addr {
	t.Helper()
	conn, err := from.Dial(netip.AddrPortFrom(at, netip.MustParseAddrPort(listener.Addr().String()).Port()))
	require.NoError(t, err)
	defer conn.Close()
	accepted, err := listener.Accept()
	require.NoError(t, err)
	defer accepted.Close()
	return netip.MustParseAddrPort(accepted.RemoteAddr().String()).Addr().Unmap()
}

func TestSubnet(t *testing.T) {
	o := newOffice(t)
	clean, cleanUser := stateWhenDown(o.gate), stateWhenDown(o.a)
	o.gate.Tunneld("routes", "offer", officeLAN).Must()
	o.Await("a to hear of the offer", func() bool { return routeVia(o.a, officeLAN, o.gate).Offered })
	assert.Contains(t, o.a.Tunneld("routes").Must(), "tunneld routes approve gate "+officeLAN)
	assert.False(t, o.a.Ping(officeAddr), "a route works before its approval")

	o.route(o.gate, o.a, officeLAN, officeLAN6)
	o.printer.ServeEcho(echoPort)
	for _, addr := range []netip.Addr{officeAddr, officeAddr6} {
		o.a.AwaitPing(addr)
		echoMegabyte(t, o.a, addr)
	}
	assert.Equal(t, "192.168.50.2", seenFrom(t, o.a.Host, o.printer.Listen(80), officeAddr).String())
	assert.Contains(t, o.gate.Run("nft", "list", "ruleset"), "tcp option maxseg size set rt mtu")

	// The gate forwards for members, and for nobody else.
	site := o.Host("site", lab.Public)
	o.printer.AwaitPing(site.Addr)
	o.printer.IP("route add %s via %s\nroute add %s via %s", site.Addr, o.gate.Addr, site.Addr6, o.gate.Addr6)
	o.gate.Sysctl("ipv4/conf/all/send_redirects", "0")
	o.gate.Sysctl("ipv4/conf/eth0/send_redirects", "0")
	for _, addr := range []netip.Addr{site.Addr, site.Addr6} {
		assert.False(t, o.printer.Ping(addr), "the gate has become the LAN's router")
	}

	o.gate.Run("nft", "flush", "ruleset")
	o.a.AwaitPing(officeAddr)

	assert.Zero(t, o.gate.Daemon.Stop())
	assert.Equal(t, clean, kernelState(o.gate.Host), "after a stop")
	o.gate.Restart()
	o.a.AwaitPing(officeAddr)
	o.gate.Restart() // after a crash
	o.a.AwaitPing(officeAddr)
	assert.Equal(t, clean, stateWhenDown(o.gate), "after a crash, a start and a down")
	assert.Equal(t, cleanUser, stateWhenDown(o.a))

	o.session.Host.Tunneld("routes", "revoke", "gate", officeLAN, officeLAN6).Must()
	o.Await("the rules to go", func() bool { return !strings.Contains(o.a.NetworkState(), "fwmark") })
}

func TestTwoRoutersOnOneMachine(t *testing.T) {
	o := newOffice(t)
	clean := stateWhenDown(o.gate)
	other := func(args ...string) *lab.Command {
		return o.gate.Tunneld(append(args, "--socket", "/run/other.sock", "--state-dir", "other")...)
	}
	other("daemon", "--interface", "other0", "--port", "7107").Start().AwaitSocket("/run/other.sock").Close()
	other("up", "--host", "--direct", "--name", "other").Must()
	other("routes", "offer", "exit").Must()
	other("routes", "approve", "other", "exit").Must()
	o.route(o.gate, o.a, officeLAN)
	o.a.AwaitPing(officeAddr)
	o.site(o.gate, officeLAN, o.a)
	addReturnRoutes(o.gate, o.printer)
	o.printer.AwaitPing(o.a.Self.IPv4)

	other("down").Must()
	assert.Equal(t, "1\n", o.gate.Run("cat", "/proc/sys/net/ipv4/conf/eth0/forwarding"), "one daemon undid the other's work")
	o.a.AwaitPing(officeAddr)
	assert.Equal(t, clean, stateWhenDown(o.gate))
}

func TestOwnLANWins(t *testing.T) {
	o := newOffice(t)
	neighbour := o.a.Router.Host("neighbour")
	narrow := netip.PrefixFrom(neighbour.Addr, 32).String()
	o.route(o.gate, o.a, narrow)
	assert.Equal(t, o.a.Addr, seenFrom(t, o.a.Host, neighbour.Listen(80), neighbour.Addr))
	assert.Contains(t, routeVia(o.a, narrow, o.gate).Reason, "own network 192.168.1.0/24 wins")

	// Elsewhere, the same address is the gate's own, on the office's LAN.
	require.Equal(t, neighbour.Addr, o.gate.Addr)
	o.a.Move(nil)
	assert.True(t, routeVia(o.a, narrow, o.gate).InUse)
	o.a.AwaitPing(o.gate.Addr)
}

func TestStandbyRouter(t *testing.T) {
	o := newOffice(t)
	spare := o.newGate("spare", 3)
	o.route(o.gate, o.a, officeLAN)
	o.route(spare, o.a, officeLAN)
	o.a.AwaitPing(officeAddr)
	assert.Equal(t, "on standby for gate", routeVia(o.a, officeLAN, spare).Reason)

	pings := o.a.StartPings(officeAddr, pingInterval)
	pings.AwaitReplies(10)
	o.gate.Daemon.Kill()
	o.Await("spare to take over", func() bool { return routeVia(o.a, officeLAN, spare).InUse })
	pings.AwaitReplies(10)
	t.Logf("silent for %v", pings.Stop().Silence)
}

func TestRouterBesideFirewalls(t *testing.T) {
	o := newOffice(t)
	o.route(o.gate, o.a, officeLAN)
	o.gate.Nft(`table inet host {
		chain input { type filter hook input priority 0; ct state established,related accept; reject; }
		chain forward { type filter hook forward priority 0; policy drop; }
	}`)
	assert.False(t, o.a.Ping(officeAddr))
	for _, finding := range doctorFindings(t, o.gate) {
		if _, fix, ok := strings.Cut(finding.Fix, "sudo nft"); ok {
			o.gate.Run("sh", "-c", "nft"+fix)
		}
	}
	o.a.AwaitPing(officeAddr)
	o.a.AwaitPing(o.gate.Self.IPv4)
	assert.Empty(t, lab.JSON[api.Routing](o.gate.Host, "routes").Notices)

	o.gate.Sysctl("ipv4/ip_forward", "1")
	o.gate.Nft(`table ip filter { chain DOCKER-USER {}; chain FORWARD { type filter hook forward priority 0; policy drop; jump DOCKER-USER; }; }`)
	assert.Regexp(t, "Docker drops .* sudo iptables -I DOCKER-USER -i tunnel0 -j ACCEPT", o.gate.Tunneld("routes").Must())
	o.gate.Tunneld("down").Must()
	assert.Equal(t, "1\n", o.gate.Run("cat", "/proc/sys/net/ipv4/conf/eth0/forwarding"), "Docker has lost its forwarding")
}

func doctorFindings(t *testing.T, n *lab.Node) []api.Finding {
	t.Helper()
	var diagnosis api.Diagnosis
	require.NoError(t, json.Unmarshal([]byte(n.Tunneld("doctor", "--json").Try().Stdout), &diagnosis))
	return diagnosis.Findings
}

func TestRouteMistakes(t *testing.T) {
	l := newLab(t)
	session, a, _ := twoHomes(l)
	for route, want := range map[string]string{
		"192.168.1.7/24": "write 192.168.1.0/24",
		"0.0.0.0/0":      "write `exit`",
		"lan":            "neither a network",
	} {
		result := a.Tunneld("routes", "offer", route).Try()
		assert.Equal(t, 2, result.Status, route)
		assert.Contains(t, result.Stderr, want)
	}
	assertRefused(t, a.Tunneld("routes", "offer", fmt.Sprint(a.Self.IPv4, "/32")), "session's own range")
	assertRefused(t, a.Tunneld("routes", "withdraw", "exit"), "not offered")
	assertRefused(t, a.Tunneld("routes", "approve", "a", "exit"), "host")
	assertRefused(t, session.Host.Tunneld("routes", "approve", "nobody", "exit"), "no member")
	assertRefused(t, a.Tunneld("exit-node", "b"), "routes offer exit")
}
