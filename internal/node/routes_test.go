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
	"tunneld/internal/feature/routing"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/punch"
)

var (
	officeRoute = api.Destination{Network: netip.MustParsePrefix("192.168.50.0/24")}
	exitRoute   = api.Destination{Exit: true}
	officeHost  = netip.MustParseAddr("192.168.50.9")
)

// An obligingKernel takes any plan.
type obligingKernel struct{}

func (obligingKernel) Apply(identity.ID, routing.RoutePlan) error                  { return nil }
func (obligingKernel) Caveats() []firewall.Caveat                                  { return nil }
func (obligingKernel) OwnNetworks() ([]netip.Prefix, error)                        { return nil, nil }
func (obligingKernel) Conflicts([]firewall.Port) ([]firewall.Conflict, error)      { return nil, nil }
func (obligingKernel) Defend(lans.Claim) (lans.Overlap, error)                     { return lans.Overlap{}, nil }
func (obligingKernel) Reaches([]netip.Prefix) (map[netip.Prefix]lans.Reach, error) { return nil, nil }

// router joins a machine, and has it route these.
func (w *world) router(host *machine, name string, routes ...api.Destination) *machine {
	m := w.machine(name, simnet.Home)
	m.cfg.Kernel = obligingKernel{}
	m.mustJoin(host.invite(1, time.Hour))
	require.NoError(w, m.Routing.OfferRoutes(w.Context(), api.RouteRequest{Routes: routes}))
	require.NoError(w, host.Routing.ApproveRoutes(w.Context(), api.RouteRequest{Member: name, Routes: routes}))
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
				host, a, _ := w.twoHomes(store.Hosting{})
				first, second := w.router(host, "first", officeRoute), w.router(host, "second", officeRoute)
				w.within(time.Second, "the first router carries", func() bool { return a.sendsBy(first, officeHost) })
				for range 30 {
					time.Sleep(time.Second)
					require.True(t, a.sendsBy(first, officeHost))
					require.Equal(t, punch.Idle, a.Transport.Socket.Path(second.id()).Kind, "the standby was disturbed")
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
		host, a, _ := w.twoHomes(store.Hosting{})
		gate := w.router(host, "gate", officeRoute)
		w.within(time.Second, "the route works", func() bool { return a.sendsBy(gate, officeHost) })
		host.down()

		require.NoError(t, gate.Routing.WithdrawRoutes(w.Context(), []api.Destination{officeRoute}))
		assert.False(t, a.sendsBy(gate, officeHost), "a withdrawal holds at once")
		require.NoError(t, gate.Routing.OfferRoutes(w.Context(), api.RouteRequest{Routes: []api.Destination{exitRoute}}))
		assert.Contains(t, gate.Routing.Routes().Routes[0].Reason, "has yet to reach host")

		gate.down()
		gate.resume()
		host.resume()
		w.within(30*time.Second, "the host hears", func() bool {
			m, _ := host.Roster.Current().Member(gate.id())
			return m.Offered.Exit && len(m.Offered.Prefixes) == 0
		})
	})
}

func TestRoutersCannotSpeakForMembers(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		gate := w.router(host, "gate", exitRoute)
		wide := w.router(host, "wide", api.Destination{Network: netip.MustParsePrefix("10.0.0.0/8")})
		require.NoError(t, a.Routing.SetExitNode(w.Context(), "gate"))
		w.within(time.Second, "the exit carries", func() bool { return a.sendsBy(gate, netip.MustParseAddr("203.0.113.1")) })
		w.within(time.Second, "the subnet beats the exit", func() bool { return a.sendsBy(wide, netip.MustParseAddr("10.0.0.1")) })

		r, router := a.Roster.Current(), a.Routing.Router
		for _, m := range []*machine{gate, wide} {
			for _, p := range router.Prefixes(m.id())[2:] {
				assert.False(t, p.Overlaps(r.Range4()) || p.Overlaps(r.Range6()), "%s has %s", m.name, p)
			}
		}
		owner, _ := router.Route(b.addr())
		assert.Equal(t, b.id(), owner)
		_, routed := router.Route(a.addr())
		assert.False(t, routed)
	})
}
