//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const branchLAN = "192.168.60.0/24"

var branchAddr = netip.MustParseAddr("192.168.60.9")

// site offers without NAT and approves, and waits for the router and the users to hear of it.
func (o *office) site(via *lab.Node, lan string, users ...*lab.Node) {
	via.Tunneld("routes", "offer", lan, "--no-nat").Must()
	o.session.Host.Tunneld("routes", "approve", via.Name, lan).Must()
	o.awaitSite(via, lan, users...)
}

func (o *office) awaitSite(via *lab.Node, lan string, users ...*lab.Node) {
	for _, n := range append(users, via) {
		o.Await(n.Name+" to hear of the site", func() bool {
			s := routeVia(n, lan, via)
			return s.NoNAT && s.Approved
		})
	}
}

// addReturnRoutes types on h the commands that a router prints.
func addReturnRoutes(router *lab.Node, h *lab.Host) {
	for line := range strings.Lines(router.Tunneld("routes").Must()) {
		if route, ok := strings.CutPrefix(strings.TrimSpace(line), "ip route add "); ok {
			h.IP("route replace %s", route)
		}
	}
}

// routeFinding returns the zero Finding if doctor does not say text.
func routeFinding(t *testing.T, n *lab.Node, text string) api.Finding {
	findings := doctorFindings(t, n)
	if i := slices.IndexFunc(findings, func(f api.Finding) bool { return strings.Contains(f.Text, text) }); i >= 0 {
		return findings[i]
	}
	return api.Finding{}
}

func allowRule(from, to, port string) string {
	return fmt.Sprintf("[[allow]]\nfrom = [%q]\nto = [%q]\nports = [%q]\n", from, to, port)
}

func TestSiteToSite(t *testing.T) {
	o := newOffice(t)
	host, pc := o.session.Host, o.Router("branch", lab.Home).Host("pc")
	pc.IP("addr add %s/24 dev eth0", branchAddr)
	h := pc.Router.Host("west")
	h.IP("addr add 192.168.60.2/24 dev eth0")
	west := o.join(h)
	clean := stateWhenDown(o.gate)
	assertRefused(t, west.Tunneld("routes", "offer", "exit", "--no-nat"), "only for subnets")
	assertRefused(t, west.Tunneld("routes", "offer", "10.0.0.0/8", "--no-nat"), "overlaps the session's own range")
	assert.Regexp(t, `ip route add \S+ via 192.168.60.2\n`, west.Tunneld("routes", "offer", branchLAN, "--no-nat").Must())
	o.site(west, branchLAN, o.a, o.gate)
	o.site(o.gate, officeLAN, o.a, west)
	o.site(o.gate, officeLAN6, o.a)

	// The branch lacks its return route.
	addReturnRoutes(o.gate, o.printer)
	west.AwaitPing(o.gate.Self.IPv4)
	assert.False(t, o.printer.Ping(branchAddr))
	var missing api.Finding
	o.Await("doctor to miss the route", func() bool {
		missing = routeFinding(t, west, "lacks its return route to "+officeLAN)
		return missing.Verdict == api.VerdictFail
	})
	assert.Contains(t, missing.Fix, "ip route add 192.168.50.0/24 via 192.168.60.2")
	assert.Contains(t, routeFinding(t, o.gate, "lacks its return route to "+officeLAN).Fix, "via west")
	addReturnRoutes(west, pc)

	// With no policy, a site is as open as a member.
	atPC, atPrinter, atA := pc.Listen(80), o.printer.Listen(80), o.a.Listen(80)
	assert.Equal(t, officeAddr, seenFrom(t, o.printer, atPC, branchAddr))
	assert.Equal(t, branchAddr, seenFrom(t, pc, atPrinter, officeAddr))
	assert.Equal(t, o.a.Self.IPv4, seenFrom(t, o.a.Host, atPrinter, officeAddr))
	assert.Equal(t, officeAddr, seenFrom(t, o.printer, atA, o.a.Self.IPv4))
	assert.Equal(t, officeAddr6, seenFrom(t, o.printer, atA, o.a.Self.IPv6))
	app := o.session.Join(o.Host("app", lab.Home), "--userspace")
	app.ServeEcho(echoPort)
	app.Tunneld("expose", fmt.Sprint(echoPort)).Must()
	o.printer.AwaitPing(app.Self.IPv4)
	echoMegabyte(t, &lab.Node{Host: o.printer}, app.Self.IPv4)
	pc.ServeEcho(echoPort)
	echoMegabyte(t, &lab.Node{Host: o.printer}, branchAddr)
	assertRefused(t, o.a.Tunneld("whois", officeAddr.String()), "subnet 192.168.50.0/24, behind the router gate")

	// Nobody on another of the router's links passes for the site.
	stranger, heard := o.Machine("stranger"), o.a.ListenUDP(9)
	west.Cable("wan", stranger)
	west.IP("addr add 172.30.0.1/24 dev wan")
	west.Sysctl("ipv4/conf/all/rp_filter", "0")
	west.Sysctl("ipv4/conf/wan/forwarding", "1")
	stranger.IP("addr add 192.168.60.77/32 dev eth0\nroute add default via 172.30.0.1 dev eth0 onlink")
	for _, sender := range []*lab.Host{stranger, pc} {
		_, err := sender.ListenUDP(9).WriteToUDPAddrPort(nil, netip.AddrPortFrom(o.a.Self.IPv4, 9))
		require.NoError(t, err)
	}
	require.NoError(t, heard.SetReadDeadline(time.Now().Add(lab.Patience)))
	_, first, err := heard.ReadFromUDPAddrPort(nil)
	require.NoError(t, err)
	assert.Equal(t, branchAddr, first.Addr().Unmap())

	// Another program's masquerade changes nothing.
	west.Nft("table ip other { chain post { type nat hook postrouting priority srcnat; ip saddr %s masquerade; }; }", branchLAN)
	assert.Equal(t, branchAddr, seenFrom(t, pc, atA, o.a.Self.IPv4))

	o.a.Tunneld("set", "--flow-log").Must()
	rules := allowRule(officeLAN, branchLAN, "tcp:80") + allowRule(branchAddr.String(), "a", "tcp:80") + allowRule("*", "*", "*") +
		fmt.Sprintf("[[test]]\nfrom = %q\nto = 'a'\nport = 'tcp:80'\nexpect = 'deny'\n", officeLAN)
	assert.Contains(t, host.Tunneld("policy", "diff", policyFile(t, rules)).Must(), "- "+officeLAN+" -> "+branchLAN)
	setPolicy(t, o.Lab, host, rules, o.a, o.gate, west)
	assert.Equal(t, officeAddr, seenFrom(t, o.printer, atPC, branchAddr))
	assert.Equal(t, branchAddr, seenFrom(t, pc, atA, o.a.Self.IPv4))
	for from, to := range map[*lab.Host]netip.Addr{pc: officeAddr, o.printer: o.a.Self.IPv4} {
		_, err := from.Dial(netip.AddrPortFrom(to, 80))
		assert.ErrorContains(t, err, "refused", from.Name)
	}
	assert.Equal(t, 1, lab.JSON[api.Explanation](o.a.Host, "policy", "explain", officeAddr.String(), branchAddr.String(), "tcp:80").Rule)
	assert.Contains(t, o.a.Tunneld("policy", "who", branchAddr.String()).Must(), officeLAN)
	o.Await("the flow log to have the site's flow", func() bool {
		return slices.ContainsFunc(lab.JSON[api.Flows](o.a.Host, "flows").Flows, func(f api.Flow) bool { return f.From == branchAddr.String() && f.Rule == 2 })
	})

	// Under another prefix, the branch still sees who calls.
	const shown = "10.177.1.0/24"
	setPolicy(t, o.Lab, host, allowRule(officeLAN, shown, "tcp:80")+allowRule(shown, officeLAN, "tcp:80"), o.gate, west)
	west.Tunneld("routes", "offer", branchLAN, "--as", shown, "--no-nat").Must()
	host.Tunneld("routes", "approve", west.Name, shown).Must()
	o.awaitSite(west, shown, o.gate)
	addReturnRoutes(o.gate, o.printer)
	shownAddr := netip.MustParseAddr("10.177.1.9")
	assert.Equal(t, officeAddr, seenFrom(t, o.printer, atPC, shownAddr))
	assert.Equal(t, shownAddr, seenFrom(t, pc, atPrinter, officeAddr))

	o.gate.Tunneld("down").Must()
	assert.Equal(t, clean, kernelState(o.gate.Host))
}

func TestSiteBesideAFirewall(t *testing.T) {
	for name, rules := range map[string]string{
		"nft":    `nft 'table inet host { chain through { type filter hook forward priority 0; policy drop; iifname "tunnel0" accept; ct state established accept; oifname "docker*" accept; }; }'`,
		"legacy": "iptables-legacy -P FORWARD DROP; iptables-legacy -A FORWARD -i tunnel0 -j ACCEPT; iptables-legacy -A FORWARD -o docker+ -j ACCEPT",
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffice(t)
			o.site(o.gate, officeLAN, o.a)
			addReturnRoutes(o.gate, o.printer)
			o.gate.Run("sh", "-ec", rules)
			_, fix, found := strings.Cut(routeFinding(t, o.gate, "connections that a LAN opens").Fix, "run: sudo ")
			require.True(t, found)
			assert.False(t, o.printer.Ping(o.a.Self.IPv4))
			o.gate.Run("sh", "-ec", fix)
			o.printer.AwaitPing(o.a.Self.IPv4)
		})
	}
}

func TestConnectionsOutliveASitesRouter(t *testing.T) {
	const highPort = 50051 // by which a server cannot be told from a client
	o := newOffice(t)
	spare := o.newGate("spare", 3)
	o.site(o.gate, officeLAN, o.a, spare)
	o.site(spare, officeLAN, o.a, o.gate)
	setPolicy(t, o.Lab, o.session.Host,
		allowRule("a", officeLAN, "tcp:50051")+allowRule("a", officeLAN, "udp:53")+allowRule(officeLAN, "a", "tcp:50051"), o.a, o.gate, spare)
	addReturnRoutes(o.gate, o.printer)
	o.printer.ServeEcho(highPort)
	o.a.ServeEcho(highPort)
	in, err := o.a.Dial(netip.AddrPortFrom(officeAddr, highPort))
	require.NoError(t, err)
	defer in.Close()
	out, err := o.printer.Dial(netip.AddrPortFrom(o.a.Self.IPv4, highPort))
	require.NoError(t, err)
	defer out.Close()
	server, client := o.printer.ListenUDP(53), o.a.ListenUDP(123)
	go func() {
		for buf := make([]byte, 16); ; {
			n, from, err := server.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			_, _ = server.WriteToUDPAddrPort(buf[:n], from) // the client asks again
		}
	}()
	allGoBy := func(router *lab.Node) {
		t.Helper()
		o.Await("an answer by "+router.Name, func() bool {
			_, _ = client.WriteToUDPAddrPort([]byte(router.Name), netip.AddrPortFrom(officeAddr, 53)) // there is then no answer
			require.NoError(t, client.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
			_, err := client.Read(make([]byte, 16))
			return err == nil && routeVia(o.a, officeLAN, router).InUse
		})
		for _, conn := range []net.Conn{in, out} {
			_, err := lab.Echo(conn, []byte("still here"))
			require.NoError(t, err, "by %s", router.Name)
		}
	}
	allGoBy(o.gate)

	// The LAN turns to the standby while both are up, and then that one dies.
	addReturnRoutes(spare, o.printer)
	unasked, err := o.printer.Dial(netip.AddrPortFrom(o.a.Self.IPv4, highPort))
	require.NoError(t, err)
	defer unasked.Close()
	allGoBy(spare)
	o.gate.Restart() // so that it remembers nothing
	spare.Daemon.Kill()
	addReturnRoutes(o.gate, o.printer)
	allGoBy(o.gate)

	_, err = o.printer.Dial(netip.AddrPortFrom(o.a.Self.IPv4, 22))
	assert.ErrorContains(t, err, "refused")
}

func TestReleaseBesideASite(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		o := newOffice(t)
		user := o.join(o.Host("user", lab.Home).Running(old))
		o.site(o.gate, officeLAN, o.a)
		addReturnRoutes(o.gate, o.printer)
		user.AwaitPing(officeAddr)
		o.printer.AwaitPing(o.a.Self.IPv4)
		assert.False(t, o.printer.Ping(user.Self.IPv4))
		awaitNotice(o.Lab, o.gate, "too old to take connections from a subnet without NAT: user")

		oldHost := o.Host("old", lab.Public).Running(old).Boot().HostSession()
		assertRefused(t, oldHost.Join(o.Host("new", lab.Home)).Tunneld("routes", "offer", officeLAN, "--no-nat"), "the host, old, is too old")
	})
}
