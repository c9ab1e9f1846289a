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

// assertWarned checks that both status and doctor say text.
func assertWarned(t *testing.T, n *lab.Node, text string) {
	t.Helper()
	assert.True(t, hasNotice(n, text), "status does not say %q", text)
	assert.Contains(t, n.Tunneld("doctor", "--json").Try().Stdout, text)
}

// assertEchoes checks a connection to ServeEcho.
func assertEchoes(t *testing.T, from *lab.Host, to netip.Addr) {
	t.Helper()
	conn, err := from.Dial(netip.AddrPortFrom(to, echoPort))
	require.NoError(t, err)
	defer conn.Close()
	_, err = lab.Echo(conn, []byte(plainText))
	require.NoError(t, err)
}

func TestOtherProgramsMarksAreTheirOwn(t *testing.T) {
	o := newOffice(t)
	vps, site := o.Host("vps", lab.Public), o.Host("site", lab.Public)
	// Whatever has another program's bit is lost, and a program that sets a bit
	// of its own on every packet needs it to stay.
	vps.Nft(`table inet others {
		chain tag { type route hook output priority raw; meta mark set meta mark | 0x10; }
		chain act { type filter hook postrouting priority 0; meta mark & 0xffffef80 != 0 drop; meta mark & 0x10 == 0 drop; }
	}`)
	n := o.join(vps)
	o.useExit(n)
	n.AwaitDirect(o.gate)
	assert.Equal(t, o.gate.Public(), seenFrom(t, vps, site.Listen(80), site.Addr))
	vps.ServeEcho(echoPort)
	assertEchoes(t, site, vps.Addr)
	assert.False(t, hasNotice(n, "packet mark"))
}

func TestTheMarkIsASetting(t *testing.T) {
	o := newOffice(t)
	site := o.Host("site", lab.Public)
	web := site.Listen(80)
	clean := stateWhenDown(o.a)
	o.useExit(o.a)
	o.a.Nft(`table inet other { chain act { type filter hook postrouting priority 0; meta mark & 0x1000 == 0x1000 drop; }; }`)
	assertWarned(t, o.a, "acts on the packet mark 0x1000")
	assert.Equal(t, 2, o.a.Tunneld("set", "--fwmark", "0").Try().Status)

	o.a.Tunneld("set", "--fwmark", "0x30").Must()
	for range 2 {
		o.a.AwaitPing(site.Addr)
		assert.Equal(t, o.gate.Public(), seenFrom(t, o.a.Host, web, site.Addr))
		assert.NotContains(t, o.a.Run("sh", "-c", "ip rule; ip -6 rule"), "0x1000")
		assert.False(t, hasNotice(o.a, "packet mark"))
		o.a.Restart()
	}
	o.a.Nft("delete table inet other")
	o.a.Daemon.Kill()
	o.a.Tunneld("down").Must()
	assert.Equal(t, clean, kernelState(o.a.Host))
}

func TestReleaseIsUpgradedBehindItsBlock(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		o := newOffice(t)
		site := o.Host("site", lab.Public)
		vps := o.join(o.Host("vps", lab.Public).Running(old))
		clean := stateWhenDown(vps)
		o.useExit(vps)
		vps.ServeEcho(echoPort)
		admin, err := o.printer.Dial(netip.AddrPortFrom(vps.Addr, echoPort))
		require.NoError(t, err)
		defer admin.Close()

		tap, pings := site.Tap(), vps.StartPings(site.Addr, pingInterval/10)
		pings.AwaitReplies(10)
		vps.Daemon.Stop()
		vps.Running(lab.Today)
		vps.Restart()
		vps.AwaitPing(site.Addr6)
		pings.AwaitReplies(10)
		pings.Stop()
		for _, packet := range tap.Stop() {
			require.NotContains(t, []netip.Addr{vps.Addr, vps.Addr6}, packet.From, "a leak")
		}
		_, err = lab.Echo(admin, []byte(plainText))
		require.NoError(t, err, "the session in which it was upgraded is cut")

		assert.NotRegexp(t, "0x(0000)?610[78]", kernelState(vps.Host))
		for line := range strings.Lines(vps.Run("ip", "route", "show", "table", "all", "type", "unreachable")) {
			assert.Contains(t, line, "proto kernel")
		}
		assert.Equal(t, api.StateUp, vps.Status().State)
		assert.Equal(t, clean, stateWhenDown(vps))
	})
}
