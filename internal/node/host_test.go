package node

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestFailedHostChangesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		server, gone := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		server.Close()
		m := w.machine("host", simnet.Home)
		for want, opts := range map[string]store.Hosting{
			"cannot reach the rendezvous": {Rendezvous: []string{gone}},
			"locator":                     {Rendezvous: []string{gone[:len(gone)/2]}},
			"leave one of them out":       {Rendezvous: []string{gone}, Direct: true},
			"overlaps 192.168.1.":         {Range: netip.MustParsePrefix("192.168.0.0/16")},
			"--advertise":                 {Advertise: []string{"http://example.org"}},
		} {
			assert.ErrorContains(w, m.tryHost(opts), want)
			m.requireUntouched()
		}
	})
}

func TestInviteSaysWhereItWorks(t *testing.T) {
	simulate(t, func(w *world) {
		issue := func(kind simnet.Kind, opts store.Hosting) authority.Issued {
			issued, err := w.machine("host", kind).mustHost(opts).Authority.Invite(roster.Invite{Uses: 1, Expires: time.Now().Add(time.Hour)})
			require.NoError(w, err)
			return issued
		}
		assert.False(w, issue(simnet.Public, store.Hosting{}).LANOnly)
		assert.Contains(w, issue(simnet.Home, store.Hosting{Advertise: []string{"Example.org"}}).Reach, "example.org:6108")
		lan := issue(simnet.Home, store.Hosting{})
		assert.True(w, lan.LANOnly)
		assert.Regexp(w, "only on this machine's LAN.*6107, 6108 and 6109.*--advertise.*--rendezvous", lan.Reach)
	})
}

func TestInvitesNameTheEmbeddedServersOwnPort(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public)
		host.cfg.Port, host.cfg.ServerPort = 6200, 6201
		host.mustHost(store.Hosting{})

		want := []string{netip.AddrPortFrom(host.site.Addr(), 6201).String()}
		server := host.Roster.Current().Servers()[0]
		assert.Equal(w, want, server.Addrs)
		assert.Equal(w, want, server.TCP)
		w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour)).reaches(host, 2*time.Second)
	})
}

func TestALANSessionIsOpenedByAddingAServer(t *testing.T) {
	for _, opts := range []store.Hosting{{}, {Direct: true}} {
		simulate(t, func(w *world) {
			host := w.machine("host", simnet.Home).mustHost(opts)
			dead, gone := w.serve(w.net.Host("dead", simnet.Public), identity.NewKey())
			dead.Close()
			before := host.Roster.Current()
			assert.ErrorContains(w, host.Authority.AddServers(w.Context(), []string{gone}), "check that it is running")
			assert.Same(w, before, host.Roster.Current())

			_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
			for range 2 {
				require.NoError(w, host.Authority.AddServers(w.Context(), []string{locator}))
				assert.Len(w, host.Roster.Current().Servers(), len(before.Servers())+1)
			}
			issued, err := host.Authority.Invite(roster.Invite{Uses: 1, Expires: time.Now().Add(time.Hour)})
			require.NoError(w, err)
			assert.Contains(w, issued.Reach, "anywhere that can reach the rendezvous")
			a := w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
			a.reaches(host, 2*time.Second)
			assert.Empty(w, host.Status(w.Context()).Notices)
			host.down()
			host.resume()
			w.machine("b", simnet.Home).mustJoin(host.invite(1, time.Hour)).reaches(host, 2*time.Second)
		})
	}
}

func TestHostIsFoundByItsAdvertisedName(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Cone)
		w.net.SetName("vpn.example.org", host.site.PublicAddr())
		host.mustHost(store.Hosting{Direct: true, Advertise: []string{"vpn.example.org"}})
		a := w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a.reaches(host, time.Second)
		_, err := a.Authority.Invite(roster.Invite{Uses: 1, Expires: time.Now().Add(time.Hour)})
		assert.ErrorContains(w, err, "only the session's host")
	})
}

func TestRosterFollowsTheHostsAddresses(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		host.site.SetStack(simnet.DualStack)
		want := netip.AddrPortFrom(host.site.Addr6(), 6108).String()
		w.within(3*time.Second, "a learns the new address", func() bool {
			addrs := a.Roster.Current().Servers()[0].Addrs
			return len(addrs) == 2 && addrs[1] == want
		})
		a.reaches(b, 2*time.Second)
	})
}
