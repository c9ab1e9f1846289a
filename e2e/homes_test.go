//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// Every home in the lab has this LAN, and its first machine has nasAddr.
const homeLAN, homeLAN6 = "192.168.1.0/24", "fd11::/64"

var nasAddr = netip.MustParseAddr("192.168.1.10")

// A home is a NAS that runs nothing of ours, and a member beside it.
type home struct {
	*lab.Node
	nas *lab.Host
	web net.Listener // the NAS's
}

func (o *office) newHome(name string) home {
	nas := o.Router(name+"-nat", lab.Home).Host(name + "-nas")
	nas.IP("addr add fd11::10/64 dev eth0")
	h := nas.Router.Host(name)
	h.IP("addr add fd11::11/64 dev eth0")
	return home{o.join(h), nas, nas.Listen(80)}
}

// twinHomes has two homes with the same addresses, and no office.
func twinHomes(t *testing.T) (o *office, east, west home) {
	t.Parallel()
	o = &office{Lab: lab.New(t, lab.Options{RTT: 10 * time.Millisecond, IPv6: true})}
	o.session = hostOnServer(o.Lab)
	return o, o.newHome("east"), o.newHome("west")
}

// assertPortClosed checks that the ICMP error for a datagram finds its way back to the socket.
func assertPortClosed(t *testing.T, from *lab.Host, to netip.Addr) {
	t.Helper()
	var conn net.Conn
	from.Must(func() (err error) {
		conn, err = net.Dial("udp", netip.AddrPortFrom(to, 9).String())
		return err
	})
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err := conn.Write([]byte("anyone?"))
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, to)
}

func TestChoosingAmongHomes(t *testing.T) {
	o, east, west := twinHomes(t)
	admin, cafe := o.session.Host, o.newHome("laptop")
	clean := stateWhenDown(cafe.Node)
	o.route(east.Node, cafe.Node, homeLAN, homeLAN6)
	o.Await("west to hear of east", func() bool { return routeVia(west.Node, homeLAN, east.Node).Approved })
	assert.Contains(t, west.Tunneld("routes", "offer", homeLAN).Must(), "--as")

	asked := admin.Command("script", "-qec", lab.Binary(t)+" routes approve west "+homeLAN, "/dev/null").Input("n\n").Try()
	assert.Equal(t, 1, asked.Status)
	assert.Contains(t, asked.Stdout, "Are they on the same LAN?")
	assert.False(t, routeVia(admin, homeLAN, west.Node).Approved)
	warned := admin.Tunneld("routes", "approve", "west", homeLAN).Try()
	assert.Zero(t, warned.Status)
	assert.Contains(t, warned.Stderr, "already approved for east")
	assert.Empty(t, admin.Tunneld("routes", "approve", "west", homeLAN6, "--standby").Try().Stderr)
	for _, n := range []*lab.Node{west.Node, cafe.Node} {
		o.Await(n.Name+" to hear of the approval", func() bool { return routeVia(n, homeLAN, west.Node).Approved })
	}

	reaches := func(h home, addr netip.Addr) {
		t.Helper()
		cafe.AwaitPing(addr)
		require.NoError(t, h.web.(*net.TCPListener).SetDeadline(time.Now().Add(10*time.Second))) // another NAS may take the call
		seenFrom(t, cafe.Host, h.web, addr)
	}
	reaches(cafe, nasAddr)
	cafe.nas.ServeEcho(echoPort)
	open, err := cafe.Dial(netip.AddrPortFrom(nasAddr, echoPort))
	require.NoError(t, err)
	defer open.Close()

	cafe.Tunneld("routes", "use", homeLAN, "via", "west").Must()
	cafe.Tunneld("routes", "use", homeLAN6, "via", "east").Must()
	for _, h := range []*lab.Host{cafe.Host, cafe.nas, cafe.Router.Machine} {
		h.IP("neigh flush all")
	}
	reaches(west, nasAddr)
	reaches(east, netip.MustParseAddr("fd11::10"))
	_, err = lab.Echo(open, []byte(plainText))
	assert.NoError(t, err, "a connection on the café's LAN was cut")
	seenFrom(t, cafe.nas, cafe.Listen(22), cafe.Addr)
	seenFrom(t, cafe.Host, cafe.Router.Machine.Listen(80), netip.MustParseAddr("192.168.1.1"))
	cafe.Restart()
	assert.Contains(t, cafe.Tunneld("status").Must(), "sends "+homeLAN+" by west alone")
	reaches(west, nasAddr)

	cafe.Tunneld("routes", "ignore", nasAddr.String()).Must()
	reaches(cafe, nasAddr)
	cafe.Tunneld("routes", "reset", nasAddr.String()).Must()
	admin.Tunneld("routes", "revoke", "west", homeLAN).Must()
	awaitNotice(o.Lab, cafe.Node, homeLAN+" is unreachable")
	assert.False(t, cafe.Ping(nasAddr), "another LAN's NAS answers")
	assert.Equal(t, clean, stateWhenDown(cafe.Node))
	cafe.Tunneld("routes", "reset", homeLAN, homeLAN6).Must()
	reaches(cafe, nasAddr)
	assert.NotContains(t, cafe.NetworkState(), "6105:")

	admin.AwaitPing(nasAddr)
	admin.Tunneld("routes", "ignore", "192.168.0.0/16").Must()
	assert.False(t, admin.Ping(nasAddr))
	assert.Contains(t, routeVia(admin, homeLAN, east.Node).Reason, "ignored")

	assertRefused(t, cafe.Tunneld("routes", "use", homeLAN, "via", "nobody"), "no member")
	assertRefused(t, cafe.Tunneld("routes", "use", homeLAN, "via", "west"), "west is not approved")
	assertRefused(t, cafe.Tunneld("routes", "use", officeLAN, "via", "east"), "east does not offer")
	assertRefused(t, cafe.Tunneld("routes", "ignore", "exit"), "exit-node")
	assertRefused(t, cafe.Tunneld("routes", "ignore", east.Self.IPv4.String()), "session's own range")
	assertRefused(t, cafe.Tunneld("routes", "reset", homeLAN), "no choice")
	assertRefused(t, east.Tunneld("routes", "ignore", homeLAN), "routes .* itself")
	assert.Equal(t, 2, cafe.Tunneld("routes", "use", homeLAN, "east").Try().Status)
}

func TestHomesUnderOtherPrefixes(t *testing.T) {
	o, east, west := twinHomes(t)
	admin, addr := o.session.Host, netip.MustParseAddr
	offer := func(h home, shown, shown6 string, flags ...string) {
		h.Tunneld(append([]string{"routes", "offer", homeLAN, "--as", shown}, flags...)...).Must()
		h.Tunneld(append([]string{"routes", "offer", homeLAN6, "--as", shown6}, flags...)...).Must()
		assert.Empty(t, admin.Tunneld("routes", "approve", h.Name, shown, shown6).Try().Stderr)
		for _, n := range []*lab.Node{east.Node, west.Node} {
			o.Await(n.Name+" to hear of it", func() bool {
				s := routeVia(n, shown6, h.Node)
				return s.InUse && s.NoNAT == (len(flags) > 0)
			})
		}
	}
	east.Tunneld("routes", "offer", homeLAN).Must()
	offer(east, "10.177.1.0/24", "fd77:1::/64")
	offer(west, "10.177.2.0/24", "fd77:2::/64")
	assert.False(t, routeVia(admin, homeLAN, east.Node).Offered, "the earlier offer stays")
	west.Restart()
	for at, h := range map[string]home{"10.177.1.10": east, "fd77:1::10": east, "10.177.2.10": west, "fd77:2::10": west} {
		admin.AwaitPing(addr(at))
		assert.Contains(t, []string{"192.168.1.11", "fd11::11"}, seenFrom(t, admin.Host, h.web, addr(at)).String())
		assertPortClosed(t, admin.Host, addr(at))
	}
	east.AwaitPing(addr("10.177.2.11"))
	assert.False(t, admin.Ping(addr("10.177.1.12")))

	offer(east, "10.177.1.0/24", "fd77:1::/64", "--no-nat")
	offer(west, "10.177.2.0/24", "fd77:2::/64", "--no-nat")
	for _, h := range []home{east, west} {
		h.nas.IP("route add 10.0.0.0/8 via %s\nroute add fd77::/16 via fd11::11 src fd11::10", h.Addr)
	}
	assert.Equal(t, admin.Self.IPv4, seenFrom(t, admin.Host, west.web, addr("10.177.2.10")))
	for from, to := range map[string]string{"10.177.1.10": "10.177.2.10", "fd77:1::10": "fd77:2::10"} {
		east.nas.AwaitPing(addr(to))
		assert.Equal(t, addr(from), seenFrom(t, east.nas, west.web, addr(to)))
		assertPortClosed(t, east.nas, addr(to))
	}

	members := netip.PrefixFrom(admin.Self.IPv4, 24).Masked().String()
	for shown, want := range map[string]string{
		"10.177.0.0/16": "differ in length", "fd77::/24": "IP versions", homeLAN: "the subnet itself", members: "session's own range",
	} {
		assertRefused(t, east.Tunneld("routes", "offer", homeLAN, "--as", shown), want)
	}
	assertRefused(t, east.Tunneld("routes", "offer", officeLAN, "--as", "10.177.1.0/24"), "already stands for")
	assertRefused(t, east.Tunneld("routes", "offer", "10.177.0.0/16"), "overlap")
	east.Tunneld("routes", "withdraw", homeLAN).Must()
	assert.False(t, admin.Ping(addr("10.177.1.10")))
	assert.NotContains(t, east.Run("nft", "list", "ruleset"), "10.177.1.0")
}

func TestExitsThatThePolicyApproves(t *testing.T) {
	o, east, west := twinHomes(t)
	admin, user, site := o.session.Host, o.join(o.Host("user", lab.Public)), o.Host("site", lab.Public)
	web := site.Listen(80)
	const open = "[[allow]]\nfrom = \"*\"\nto = [\"internet\", \"" + homeLAN + "\"]\nports = \"*\"\n"
	admin.Tunneld("policy", "set", "-").Input(open + "[[approve]]\nvia = \"tag:gate\"\nroutes = [\"exit\", \"192.168.0.0/16\"]\n").Must()
	east.Tunneld("routes", "offer", "exit", homeLAN, "172.16.0.0/24").Must()
	west.Tunneld("routes", "offer", "exit").Must()
	assertRefused(t, user.Tunneld("exit-node", "auto"), "no other member is an approved exit")

	admin.Tunneld("members", "tag", "east", "gate").Must()
	admin.Tunneld("members", "tag", "west", "gate").Must()
	o.Await("user to hear of the tags", func() bool { return routeVia(user, "exit", west.Node).Approved })
	user.AwaitPing(nasAddr)
	assert.False(t, routeVia(user, "172.16.0.0/24", east.Node).Approved)
	assertRefused(t, admin.Tunneld("routes", "revoke", "east", homeLAN), "tag:gate")
	assert.Contains(t, admin.Tunneld("policy", "diff", "-").Input(open).Must(), "- east routes "+homeLAN)

	first, second := east, west
	if lab.JSON[api.Routing](user.Host, "exit-node", "auto").ExitNode.Name == "west" {
		first, second = west, east
	}
	user.AwaitPing(site.Addr)
	assert.Equal(t, first.Public(), seenFrom(t, user.Host, web, site.Addr))
	user.Restart()
	user.AwaitPing(site.Addr)
	first.Daemon.Kill()
	t.Logf("silent for %v", user.AwaitPing(site.Addr))
	assert.Equal(t, second.Public(), seenFrom(t, user.Host, web, site.Addr))
	assert.Contains(t, user.Tunneld("status").Must(), second.Name+" (picked automatically)")

	admin.Tunneld("policy", "set", "-").Input(open).Must()
	awaitNotice(o.Lab, user, "The internet is blocked")
	assert.False(t, user.Ping(site.Addr))
	assert.False(t, routeVia(user, homeLAN, east.Node).Approved)
}
