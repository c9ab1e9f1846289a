//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func TestTheBlockOutlastsNetworkd(t *testing.T) {
	debian := withDebian(t)
	o := newOffice(t)
	site := o.Host("site", lab.Public)
	o.useExit(o.a)
	o.a.Daemon.Stop()
	rules := o.a.Run("sh", "-c", "ip rule; ip -6 rule")

	debian(o.a.Host)
	o.a.IP("route add unreachable 192.0.2.0/24 table 99\nrule add priority 99 table 99")
	networkd := o.a.Command("sh", "-ec", `
		mount -t sysfs -o ro sysfs /sys # so that it does not wait for udev
		mkdir -p /run/systemd /etc/systemd/network
		echo systemd-network:x:995:995::/:/bin/false >>/etc/passwd
		printf '[Match]\nName=spare0\n[Network]\nConfigureWithoutCarrier=yes\nAddress=172.30.0.1/24\n' >/etc/systemd/network/00-spare.network
		exec env LD_LIBRARY_PATH="$(echo /run/debian/usr/lib/*/systemd)" "$(find /run/debian -type f -name systemd-networkd -path '*/systemd/*')"`).Start()
	networkd.Await("it to start", func() bool { return strings.Contains(networkd.Log(), "Enumeration completed") })
	o.a.IP("link add spare0 type veth")
	networkd.Await("it to remove what is foreign", func() bool {
		state := o.a.NetworkState()
		return strings.Contains(state, "172.30.0.1") && !strings.Contains(state, "table 99") && !strings.Contains(state, "lookup 99")
	})
	assertBlocked(t, o.a, site, "after systemd-networkd")
	assert.Equal(t, rules, o.a.Run("sh", "-c", "ip rule; ip -6 rule"))
}

// plugVM moves h's uplink into a bridge, and gives it a VM with the given address.
func plugVM(l *lab.Lab, h *lab.Host, addr netip.Addr) *lab.Host {
	vm := l.Machine("vm")
	h.Cable("tap0", vm)
	h.IP(`link add br0 up type bridge
		addr flush eth0
		link set eth0 master br0
		link set tap0 master br0
		addr add %s/24 dev br0
		route add default via %s`, h.Addr, netip.PrefixFrom(h.Addr, 24).Masked().Addr().Next())
	vm.IP("addr add %s/24 dev eth0\nlink set eth0 up", addr)
	return vm
}

// askUDP sends one datagram to a server that answers from an unconnected socket.
func askUDP(from *lab.Host, server *net.UDPConn, at netip.Addr) error {
	var conn *net.UDPConn
	from.Must(func() (err error) {
		conn, err = net.DialUDP("udp", nil, &net.UDPAddr{IP: at.AsSlice(), Port: server.LocalAddr().(*net.UDPAddr).Port})
		return err
	})
	defer conn.Close()
	deadline, b := time.Now().Add(lab.Patience), make([]byte, 1)
	_, _ = conn.SetDeadline(deadline), server.SetDeadline(deadline)
	if _, err := conn.Write(b); err != nil {
		return err
	}
	_, asker, err := server.ReadFromUDPAddrPort(b)
	if err != nil {
		return err
	}
	if _, err := server.WriteToUDPAddrPort(b, asker); err != nil {
		return err
	}
	_, err = conn.Read(b)
	return err
}

func TestBridgedVMsKeepTheirLAN(t *testing.T) {
	o := newOffice(t)
	box, site := o.printer.Router.Host("box"), o.Host("site", lab.Public)
	if box.Command("test", "-d", "/proc/sys/net/bridge").Try().Status != 0 {
		t.Skip("load the module br_netfilter to test bridges that are filtered")
	}
	box.Sysctl("bridge/bridge-nf-call-iptables", "1")
	vm := plugVM(o.Lab, box, netip.MustParseAddr("192.168.1.77"))
	n := o.join(box)
	o.route(n, o.a, "exit")
	vm.AwaitPing(o.printer.Addr)

	// The machine is still no router for its LAN.
	box.Sysctl("ipv4/conf/all/send_redirects", "0")
	box.Sysctl("ipv4/conf/br0/send_redirects", "0")
	vm.IP("route add default via %s", box.Addr)
	assert.False(t, vm.Ping(site.Addr))

	o.useExit(n)
	require.NoError(t, askUDP(vm, o.printer.ListenUDP(53), o.printer.Addr), "a VM's lookups are its own affair")
}

func TestLookupsOfContainersStayIn(t *testing.T) {
	o := newOffice(t)
	box, neighbour := o.a.Container("box"), o.a.Router.Host("neighbour")
	o.useExit(o.a)
	neighbour.Listen(853)
	for _, when := range []string{"with the exit in use", "with the daemon dead"} {
		tap := neighbour.Tap()
		for _, h := range []*lab.Host{o.a.Host, box} {
			h.Command("bash", "-c", "echo secret > /dev/udp/"+neighbour.Addr.String()+"/53").Try()
			_, err := h.Dial(netip.AddrPortFrom(neighbour.Addr, 853))
			require.ErrorContains(t, err, "refused", when)
			h.AwaitPing(neighbour.Addr) // the datagram would have arrived first
		}
		for _, packet := range tap.Stop() {
			assert.NotContains(t, string(packet.Bytes), "secret", when)
		}
		if o.a.Daemon.Running() {
			assert.Equal(t, "172.17.0.1", seenFrom(t, o.a.Host, box.Listen(853), box.Addr).String(), "a container is no LAN")
			o.a.Daemon.Kill()
		}
	}
}

func TestAUDPServerAnswersBesideTheExit(t *testing.T) {
	o := newOffice(t)
	vps, site := o.join(o.Host("vps", lab.Public)), o.Host("site", lab.Public)
	server := vps.ListenUDP(1194)
	o.useExit(vps)
	if !lab.HasOtherUsers() && hasNotice(vps, "lets no rule rewrite packets") {
		t.Skip("this kernel rewrites no packets in a user namespace, and status says so")
	}
	for _, addr := range []netip.Addr{vps.Addr, vps.Addr6} {
		require.NoError(t, askUDP(site, server, addr))
	}

	// To anyone else, the same socket writes through the exit.
	stranger := site.ListenUDP(9)
	_, err := server.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(site.Addr, 9))
	require.NoError(t, err)
	require.NoError(t, stranger.SetDeadline(time.Now().Add(lab.Patience)))
	_, from, err := stranger.ReadFromUDPAddrPort(make([]byte, 1))
	require.NoError(t, err)
	assert.Equal(t, o.gate.Public(), from.Addr().Unmap())
}

func TestAnOnlinkGatewayIsAnswered(t *testing.T) {
	o := newOffice(t)
	router, gateway := o.a.Router.Machine, netip.PrefixFrom(o.a.Addr, 24).Masked().Addr().Next()
	o.a.IP("addr del %s/24 dev eth0\naddr add %[1]s/32 dev eth0\nroute replace default via %s dev eth0 onlink", o.a.Addr, gateway)
	o.useExit(o.a)
	o.a.AwaitPing(o.gate.Self.IPv4)
	router.Run("ip", "neigh", "flush", "to", o.a.Addr.String())
	assert.True(t, router.Ping(o.a.Addr))
}

func TestIPv6ForwardingIsLeftToALaterOwner(t *testing.T) {
	for program, sysctl := range map[string]string{"libvirt": "all", "Docker": "default"} {
		t.Run(program, func(t *testing.T) {
			o := newOffice(t)
			// As before Linux 6.17.
			o.gate.Run("sh", "-ec", `f=/proc/sys/net/ipv6/conf/all/force_forwarding; [ ! -e $f ] || mount --bind /dev/null $f`)
			clean := stateWhenDown(o.gate)
			o.route(o.gate, o.a, officeLAN6)
			o.a.AwaitPing(officeAddr6)
			assert.Equal(t, clean, stateWhenDown(o.gate), "with no other owner")

			vm := o.Machine("vm")
			o.gate.Cable("tap0", vm)
			o.gate.IP("link add virbr0 up type bridge\nlink set tap0 master virbr0\naddr add fd77::1/64 dev virbr0")
			vm.IP("link set eth0 up\naddr add fd77::2/64 dev eth0\nroute add default via fd77::1")
			o.printer.IP("route add fd77::/64 via fd50::2")
			o.Await("status to tell of the bridge", func() bool { return hasNotice(o.gate, "virbr0") })
			assertWarned(t, o.gate, "VMs on virbr0 get none")
			assert.False(t, vm.Ping(officeAddr6))

			o.gate.Sysctl("ipv6/conf/"+sysctl+"/forwarding", "1")
			vm.AwaitPing(officeAddr6)
			o.a.AwaitPing(officeAddr6)
			assert.False(t, hasNotice(o.gate, "virbr0"))
			o.gate.Tunneld("down").Must()
			assert.True(t, vm.Ping(officeAddr6), "after down")
		})
	}
}

func makeReadOnly(n *lab.Node, path string) { n.Run("mount", "--bind", "-o", "ro", path, path) }

func TestRoutesWithAReadOnlyProc(t *testing.T) {
	o := newOffice(t)
	site := o.Host("site", lab.Public)
	state := func(n *lab.Node) string {
		return kernelState(n.Host) + n.Run("cat", "/proc/sys/net/ipv4/conf/eth0/src_valid_mark")
	}
	clean := make(map[*lab.Node]string)
	for _, n := range []*lab.Node{o.a, o.gate} {
		makeReadOnly(n, "/proc/sys")
		n.Tunneld("down").Must()
		clean[n] = state(n)
		n.Up()
	}
	o.useExit(o.a)
	o.a.AwaitPing(site.Addr)
	assert.Equal(t, o.gate.Public(), seenFrom(t, o.a.Host, site.Listen(80), site.Addr))
	assertWarned(t, o.a, "go unanswered while the daemon is stopped")
	assertWarned(t, o.gate, "routes no IPv6")

	o.a.Daemon.Kill()
	assertBlocked(t, o.a, site, "with our daemon dead")
	for n, want := range clean {
		n.Tunneld("down").Must()
		assert.Equal(t, want, state(n), n.Name)
	}
}

func TestAnExitThatCannotBeUsedIsNotChosen(t *testing.T) {
	o := newOffice(t)
	site := o.Host("site", lab.Public)
	o.route(o.gate, o.a, "exit")
	makeReadOnly(o.a, "/proc/sys/net/ipv4/conf/all/src_valid_mark")
	before := kernelState(o.a.Host)
	assertRefused(t, o.a.Tunneld("exit-node", "gate"), "read-only file system.*nothing has changed")
	assert.Equal(t, before, kernelState(o.a.Host))
	o.a.Restart()
	assert.Nil(t, o.a.Status().ExitNode)
	assert.Equal(t, o.a.Public(), seenFrom(t, o.a.Host, site.Listen(80), site.Addr))
}
