//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestRouterThatLosesItsLAN(t *testing.T) {
	for name, c := range map[string]struct{ lose, regain string }{
		"link":    {"link set lan down", "link set lan up"},
		"carrier": {"link set far down", "link set far up"},
		"address": {"addr flush dev lan", "addr add 192.168.50.2/24 dev lan"},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffice(t)
			// The gate's LAN is a cable of its own, with no printer on it.
			o.gate.IP(`addr del 192.168.50.2/24 dev eth0
				link add lan type veth peer name far
				addr add 192.168.50.2/24 dev lan
				link set lan up
				link set far up`)
			spare := o.newGate("spare", 3)
			o.route(o.gate, o.a, officeLAN)
			o.route(spare, o.a, officeLAN)
			o.a.AwaitPing(o.gate.Self.IPv4)
			assert.False(t, o.a.Ping(officeAddr))
			assert.True(t, routeVia(o.a, officeLAN, o.gate).InUse)

			o.gate.IP("%s", c.lose)
			o.a.AwaitPing(officeAddr)
			assert.True(t, routeVia(o.a, officeLAN, spare).InUse)
			assert.Equal(t, "gate has lost its link to that network, so it goes by spare", routeVia(o.a, officeLAN, o.gate).Reason)
			awaitNotice(o.Lab, o.gate, "has lost its link")
			assert.Contains(t, examine(t, o.gate.Host, 1)[api.TopicRoutes].Text, "has lost its link")

			o.gate.IP("%s", c.regain)
			o.Await("gate to stand by", func() bool { return routeVia(o.a, officeLAN, o.gate).Reason == "on standby for spare" })
		})
	}
}

func TestWiderRouteStandsIn(t *testing.T) {
	const wider = "192.168.48.0/22"
	o := newOffice(t)
	wide := o.newGate("wide", 3)
	o.route(o.gate, o.a, officeLAN)
	o.route(wide, o.a, wider)
	listener := o.printer.Listen(80)
	assert.Equal(t, "192.168.50.2", seenFrom(t, o.a.Host, listener, officeAddr).String())
	assertRefused(t, o.a.Tunneld("ping", officeAddr.String()), "subnet 192.168.50.0/24, behind the router gate;")

	o.gate.Daemon.Kill()
	o.a.AwaitPing(officeAddr)
	assert.Equal(t, "192.168.50.3", seenFrom(t, o.a.Host, listener, officeAddr).String())
	dead := routeVia(o.a, officeLAN, o.gate)
	assert.False(t, dead.InUse)
	assert.Regexp(t, "gate (does not answer|is not online), so it goes by wide", dead.Reason)

	o.gate.Restart()
	o.Await("gate to take its subnet back", func() bool { return o.a.Ping(officeAddr) && routeVia(o.a, officeLAN, o.gate).InUse })
	assert.Equal(t, "192.168.50.2", seenFrom(t, o.a.Host, listener, officeAddr).String())

	wide.Tunneld("down").Must()
	o.Await("an idle router to be missed", func() bool { return !routeVia(o.a, wider, wide).InUse })
}

func TestRoutersOfMixedReleases(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		o := newOffice(t)
		h := o.printer.Router.Host("spare").Running(old)
		h.IP("addr add 192.168.50.3/24 dev eth0")
		spare, user := o.join(h), o.join(o.Host("user", lab.Home).Running(old))
		o.route(o.gate, user, officeLAN)
		o.route(spare, o.a, officeLAN)
		user.AwaitPing(officeAddr)

		o.gate.IP("addr del 192.168.50.2/24 dev eth0")
		o.a.AwaitPing(officeAddr)
		assert.True(t, routeVia(o.a, officeLAN, spare).InUse)

		o.gate.IP("addr add 192.168.50.2/24 dev eth0")
		user.AwaitPing(officeAddr)
		assert.True(t, routeVia(user, officeLAN, o.gate).InUse)
	})
}
