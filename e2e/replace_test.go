//go:build linux

package e2e

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const gatePolicy = `
[[allow]]
from = ["a"]
to = ["gate", "server", "` + officeLAN + `", "fd77::/64"]
ports = ["*"]
`

func TestARebuiltRouterTakesItsOldPlace(t *testing.T) {
	o := newOffice(t)
	server, old := o.session.Host, o.gate
	door := o.session.Join(o.Host("door", lab.Public))
	server.Tunneld("admins", "add", "door", "--only", "admit").Must()
	server.Tunneld("members", "tag", "gate", "router").Must()
	server.Tunneld("policy", "set", "-").Input(gatePolicy).Must()
	o.route(old, o.a, officeLAN)
	o.a.Tunneld("routes", "use", officeLAN, "via", "gate").Must()
	o.a.AwaitPing(officeAddr)
	old.Tunneld("routes", "offer", officeLAN6, "--as", "fd77::/64").Must()
	server.Tunneld("routes", "approve", "gate", "fd77::/64").Must()
	mapped := netip.MustParseAddr("fd77::9")
	o.a.AwaitPing(mapped)

	assertRefused(t, server.Tunneld("invite", "--replace", "nobody"), "no member has the name")
	assertRefused(t, server.Tunneld("invite", "--replace", "door"), "is an admin.*admins remove door")
	assertRefused(t, server.Tunneld("invite", "--replace", "gate", "--tag", "x"), "no other terms")
	assertRefused(t, door.Tunneld("invite", "--replace", "gate"), "only the session's full admins")
	invite := lab.JSON[api.Invite](server.Host, "invite", "--replace", "gate")
	require.NotNil(t, invite.Replaces)
	assert.Equal(t, old.Self.ID, invite.Replaces.ID)

	old.Daemon.Kill()
	h := o.printer.Router.Host("ubuntu")
	h.IP("addr add 192.168.50.3/24 dev eth0\naddr add fd50::3/64 dev eth0")
	heir := h.Boot()
	assert.Contains(t, heir.Tunneld("up", invite.Text).Must(), "routes of the one that it replaces: "+officeLAN+", fd77::/64 for "+officeLAN6)
	heir.Up()
	assert.Equal(t, []any{"gate", old.Self.IPv4, old.Self.IPv6}, []any{heir.Self.Name, heir.Self.IPv4, heir.Self.IPv6})
	for _, addr := range []netip.Addr{old.Self.IPv4, old.Self.IPv6, officeAddr, mapped} {
		o.a.AwaitPing(addr)
	}
	assert.Regexp(t, `gate .*`+heir.Self.ID.Short()+`.* router`, o.a.Tunneld("members").Must())
	assert.Contains(t, server.Tunneld("log").Must(), "in place of "+old.Self.ID.Short())

	heir.Restart()
	old.Restart()
	o.Await("the old machine to learn of its removal", func() bool { return old.Status().State == api.StateRemoved })
	o.a.AwaitPing(officeAddr)
	o.a.AwaitPing(mapped)
	assertRefused(t, old.Tunneld("up", invite.Text), "used up")
}

func TestAnAddressIsSetByHand(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l, "--range", "10.201.0.0/16")
	server, a, gate := session.Host, session.Join(l.Host("a", lab.Home)), session.Join(l.Host("gate", lab.Home))
	server.Tunneld("policy", "set", "-").Input(gatePolicy).Must()
	a.AwaitPing(gate.Self.IPv4)

	assertRefused(t, server.Tunneld("members", "address", "gate", a.Self.IPv4.String()), "a has 10.201.0.2")
	assertRefused(t, server.Tunneld("members", "address", "gate", "10.202.0.1"), "from 10.201.0.1 to 10.201.255.254")
	assert.Equal(t, 2, server.Tunneld("members", "address", "gate", "10.201.0.9/16").Try().Status)

	for n, addr := range map[*lab.Node]string{gate: "10.201.7.7", server: "10.201.8.8"} {
		moved := lab.JSON[api.Listing](server.Host, "members", "address", n.Name, addr)
		assert.Equal(t, addr, moved.IPv4.String())
		a.AwaitPing(moved.IPv4)
		a.AwaitPing(moved.IPv6)
		awaitName(l, a.Host, n.Name, moved.IPv4)
		assert.NotContains(t, n.Run("ip", "-o", "addr"), n.Self.IPv4.String()+"/")
	}
	assert.Equal(t, "10.201.8.8", server.Status().Self.IPv4.String())
	assert.False(t, gate.Ping(a.Self.IPv4), "the policy lets gate open nothing")
}
