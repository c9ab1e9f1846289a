package node

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/simnet"
)

func TestFailedHostChangesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		server, gone := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		server.Close()
		m := w.machine("host", simnet.Home)
		for want, opts := range map[string]api.HostOptions{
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
		issue := func(kind simnet.Kind, opts api.HostOptions) api.Invite {
			issued, err := w.machine("host", kind).mustHost(opts).Invite(w.Context(), api.InviteRequest{Uses: 1, TTL: time.Hour})
			require.NoError(w, err)
			return issued
		}
		assert.False(w, issue(simnet.Public, api.HostOptions{}).LANOnly)
		assert.Contains(w, issue(simnet.Home, api.HostOptions{Advertise: []string{"Example.org"}}).Reach, "example.org:6108")
		lan := issue(simnet.Home, api.HostOptions{})
		assert.True(w, lan.LANOnly)
		assert.Regexp(w, "only on this machine's LAN.*6107, 6108 and 6109.*--advertise.*--rendezvous", lan.Reach)
	})
}

func TestInvitesNameTheEmbeddedServersOwnPort(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public)
		host.cfg.Port, host.cfg.ServerPort = 6200, 6201
		host.mustHost(api.HostOptions{})

		want := []string{netip.AddrPortFrom(host.site.Addr(), 6201).String()}
		server := host.ledger.current().Servers()[0]
		assert.Equal(w, want, server.Addrs)
		assert.Equal(w, want, server.TCP)
		w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour)).reaches(host, 2*time.Second)
	})
}

func TestALANSessionIsOpenedByAddingAServer(t *testing.T) {
	for _, opts := range []api.HostOptions{{}, {Direct: true}} {
		simulate(t, func(w *world) {
			host := w.machine("host", simnet.Home).mustHost(opts)
			dead, gone := w.serve(w.net.Host("dead", simnet.Public), identity.NewKey())
			dead.Close()
			before := host.ledger.current()
			assert.ErrorContains(w, host.AddServers(w.Context(), []string{gone}), "check that it is running")
			assert.Same(w, before, host.ledger.current())

			_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
			for range 2 {
				require.NoError(w, host.AddServers(w.Context(), []string{locator}))
				assert.Len(w, host.ledger.current().Servers(), len(before.Servers())+1)
			}
			issued, err := host.Invite(w.Context(), api.InviteRequest{Uses: 1, TTL: time.Hour})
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
		host.mustHost(api.HostOptions{Direct: true, Advertise: []string{"vpn.example.org"}})
		a := w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a.reaches(host, time.Second)
		_, err := a.Invite(w.Context(), api.InviteRequest{Uses: 1, TTL: time.Hour})
		assert.ErrorContains(w, err, "only the session's host")
	})
}

func TestRosterFollowsTheHostsAddresses(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		host.site.SetStack(simnet.DualStack)
		want := netip.AddrPortFrom(host.site.Addr6(), 6108).String()
		w.within(3*time.Second, "a learns the new address", func() bool {
			addrs := a.ledger.current().Servers()[0].Addrs
			return len(addrs) == 2 && addrs[1] == want
		})
		a.reaches(b, 2*time.Second)
	})
}

var endpoints = map[string]string{ // "" if refused
	" Example.ORG ": "example.org:1", "example.org:99": "example.org:99", "192.0.2.1": "192.0.2.1:1",
	"2001:db8::1": "[2001:db8::1]:1", "[2001:db8::1]": "[2001:db8::1]:1", "[2001:db8::1]:99": "[2001:db8::1]:99",
	"": "", "a b": "", "192.0.2.256": "", "0.0.0.0": "", "fe80::1%eth0": "", "a:0": "", "a:65536": "", "\x1b[2J": "",
}

func TestParseEndpoint(t *testing.T) {
	for text, want := range endpoints {
		e, err := parseEndpoint(text)
		if want == "" {
			assert.Error(t, err, "%q", text)
		} else if assert.NoError(t, err) {
			assert.Equal(t, want, e.withDefault(1))
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for text := range endpoints {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parseEndpoint(text); err == nil {
			again, err := parseEndpoint(e.withDefault(1))
			require.NoError(t, err)
			assert.Equal(t, e.withDefault(1), again.withDefault(2))
		}
	})
}
