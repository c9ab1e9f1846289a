package node

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/firewall"
	"tunneld/internal/simnet"
	"tunneld/punch"
)

var (
	officeRoute = api.Destination{Network: netip.MustParsePrefix("192.168.50.0/24")}
	exitRoute   = api.Destination{Exit: true}
	officeHost  = netip.MustParseAddr("192.168.50.9")
)

// An obligingKernel takes any plan.
type obligingKernel struct{}

func (obligingKernel) Apply(identity.ID, RoutePlan) error      { return nil }
func (obligingKernel) OwnNetworks() ([]netip.Prefix, error)    { return nil, nil }
func (obligingKernel) Conflicts() ([]firewall.Conflict, error) { return nil, nil }

// router joins a machine, and has it route these.
func (w *world) router(host *machine, name string, routes ...api.Destination) *machine {
	m := w.machine(name, simnet.Home)
	m.cfg.Kernel = obligingKernel{}
	m.mustJoin(host.invite(1, time.Hour))
	require.NoError(w, m.OfferRoutes(w.Context(), routes))
	require.NoError(w, host.ApproveRoutes(api.RouteRequest{Member: name, Routes: routes}))
	time.Sleep(time.Second)
	return m
}

// sendsBy reports whether a packet for dst comes out at router.
func (m *machine) sendsBy(router *machine, dst netip.Addr) bool {
	packet := tuntest.Ping(dst, m.addr())
	for len(router.received) > 0 {
		<-router.received
	}
	m.device.Outbound <- packet
	select {
	case got := <-router.received:
		return bytes.Equal(packet, got)
	case <-time.After(100 * time.Millisecond):
		return false
	}
}

func TestStandbyTakesOverAndKeepsTheSubnet(t *testing.T) {
	for name, stop := range map[string]func(*machine){"crash": (*machine).crash, "down": (*machine).down} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				host, a, _ := w.twoHomes(api.HostOptions{})
				first, second := w.router(host, "first", officeRoute), w.router(host, "second", officeRoute)
				w.within(time.Second, "the first router carries", func() bool { return a.sendsBy(first, officeHost) })
				for range 30 {
					time.Sleep(time.Second)
					require.True(t, a.sendsBy(first, officeHost))
					require.Equal(t, punch.Idle, a.transport.socket.Path(second.self).Kind, "the standby was disturbed")
				}

				stop(first)
				w.within(3*time.Second, "the second takes over", func() bool { return a.sendsBy(second, officeHost) })
				first.resume()
				for range 30 {
					time.Sleep(time.Second)
					require.True(t, a.sendsBy(second, officeHost))
				}
			})
		})
	}
}

func TestOffersWaitForTheHost(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, _ := w.twoHomes(api.HostOptions{})
		gate := w.router(host, "gate", officeRoute)
		w.within(time.Second, "the route works", func() bool { return a.sendsBy(gate, officeHost) })
		host.down()

		require.NoError(t, gate.WithdrawRoutes(w.Context(), []api.Destination{officeRoute}))
		assert.False(t, a.sendsBy(gate, officeHost), "a withdrawal holds at once")
		require.NoError(t, gate.OfferRoutes(w.Context(), []api.Destination{exitRoute}))
		assert.Contains(t, gate.Routes().Routes[0].Reason, "has yet to reach host")

		gate.down()
		gate.resume()
		host.resume()
		w.within(30*time.Second, "the host hears", func() bool {
			m, _ := host.ledger.current().Member(gate.self)
			return m.Offered.Exit && len(m.Offered.Prefixes) == 0
		})
	})
}

func TestRoutersCannotSpeakForMembers(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		gate := w.router(host, "gate", exitRoute)
		wide := w.router(host, "wide", api.Destination{Network: netip.MustParsePrefix("10.0.0.0/8")})
		require.NoError(t, a.SetExitNode("gate"))
		w.within(time.Second, "the exit carries", func() bool { return a.sendsBy(gate, netip.MustParseAddr("203.0.113.1")) })
		w.within(time.Second, "the subnet beats the exit", func() bool { return a.sendsBy(wide, netip.MustParseAddr("10.0.0.1")) })

		r, router := a.ledger.current(), a.routing.tunnel.router
		for _, m := range []*machine{gate, wide} {
			for _, p := range router.Prefixes(m.self)[2:] {
				assert.False(t, p.Overlaps(r.Range4()) || p.Overlaps(r.Range6()), "%s has %s", m.name, p)
			}
		}
		owner, _ := router.Route(b.addr())
		assert.Equal(t, b.self, owner)
		_, routed := router.Route(a.addr())
		assert.False(t, routed)
	})
}

func TestWithout(t *testing.T) {
	p := netip.MustParsePrefix
	assert.Equal(t, []netip.Prefix{p("10.0.0.0/9"), p("10.192.0.0/10")}, without(p("10.0.0.0/8"), p("10.128.0.0/10")))
	assert.Equal(t, []netip.Prefix{p("10.0.0.0/9")}, without(p("10.0.0.0/9"), p("10.128.0.0/10")))
	assert.Empty(t, without(p("10.128.0.0/16"), p("10.128.0.0/10")))
}
