package node

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/simnet"
	"tunneld/internal/store"
)

func TestGoodbyeDropsTheLinkAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(api.HostOptions{})
		a.reaches(b, 2*time.Second)
		time.Sleep(time.Second)
		addr, id, began := b.addr(), b.self, time.Now()

		b.down()
		assert.Less(w, time.Since(began), goodbyeTimeout)
		time.Sleep(100 * time.Millisecond)
		assert.NotContains(w, a.transport.mux.Linked(), id)
		assert.False(w, a.sees(b).Online)
		time.Sleep(stragglerLife)
		assert.Equal(w, api.PathIdle, a.sees(b).Path)

		b.resume()
		assert.Equal(w, addr, b.addr())
		a.reaches(b, time.Second)
	})
}

func TestRestartedPeerIsBackWithoutAServer(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		a.reaches(b, 2*time.Second)
		time.Sleep(3 * time.Second)
		host.crash()

		began := time.Now()
		b.crash()
		assert.Less(w, time.Since(began), 2*goodbyeTimeout, "Close does not wait for silent peers")
		began = time.Now()
		b.resume()
		assert.Zero(w, time.Since(began), "Resume does not wait for the network")
		a.reaches(b, time.Second)

		began = time.Now()
		assert.True(w, a.sees(b).Online)
		assert.LessOrEqual(w, time.Since(began), statusTimeout)
	})
}

func TestHostResumes(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		host, a, _ := w.twoHomes(opts)
		inv := host.invite(1, time.Hour)
		host.crash()
		host.resume()
		a.reaches(host, 2*time.Second)
		w.machine("c", simnet.Home).mustJoin(inv).reaches(a, 20*time.Second)
	})
}

func TestMemberRefillsARestartedServer(t *testing.T) {
	simulate(t, func(w *world) {
		site, key := w.net.Host("server", simnet.Public), identity.NewKey()
		server, locator := w.serve(site, key)
		host, a, b := w.twoHomes(api.HostOptions{Rendezvous: []string{locator}})
		time.Sleep(time.Second)
		host.down()
		server.Close()
		w.serve(site, key)
		w.within(20*time.Second, "both register again", func() bool { return a.sees(b).Online })
		a.reaches(b, 2*time.Second)
	})
}

func TestRemovalTravelsFromPeerToPeer(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		c := w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a.reaches(b, 2*time.Second)
		a.reaches(c, 2*time.Second)
		time.Sleep(3 * time.Second)
		w.net.Cut(a.site, host.site)

		require.NoError(w, host.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
			return r.Remove(host.key, c.self, roster.ReasonRemoved, time.Now())
		}))
		w.within(time.Second, "a hears of it from b", func() bool { return a.ledger.current().Removed(c.self) })
		assert.NotContains(w, a.transport.mux.Linked(), c.self)
		_, stored, _, err := a.cfg.Store.Membership()
		require.NoError(w, err)
		assert.True(w, stored.Removed(c.self))
	})
}

func TestARemovedMembersAddressesAreForgottenAtTheNextStart(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		a.reaches(b, 2*time.Second)
		require.NoError(w, a.Connect(w.Context(), api.ConnectRequest{Peer: "b", Address: "192.0.2.7"}))
		knows := func(m, peer *machine) bool {
			recent, err := m.Store.Recent()
			require.NoError(w, err)
			pinned, err := m.Store.Direct()
			require.NoError(w, err)
			return pinned[peer.self] != nil || slices.ContainsFunc(recent, func(r store.Recent) bool { return r.ID == peer.self })
		}
		w.within(time.Second, "both have stored b", func() bool { return knows(host, b) && knows(a, b) })

		host.remove("b")
		w.within(time.Second, "a hears of it", func() bool { return !a.lists("b") })
		for _, m := range []*machine{host, a} {
			m.down()
			m.resume()
			assert.False(w, knows(m, b))
		}
		assert.True(w, knows(host, a))
	})
}

func TestMemberGetsThroughOnceTheRosterArrives(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		inv := host.invite(2, time.Hour)
		a := w.machine("a", simnet.Public).mustJoin(inv)
		w.net.Cut(a.site, host.site)
		b := w.machine("b", simnet.Random).mustJoin(inv)
		require.NoError(w, b.Connect(w.Context(), api.ConnectRequest{Peer: "a", Address: a.site.Addr().String()}))
		require.False(w, b.delivers(a, 3500*time.Millisecond))

		w.net.Heal(a.site, host.site)
		w.within(10*time.Second, "a learns of b", func() bool { return isMember(a.ledger.current(), b.self) })
		b.reaches(a, time.Second)
	})
}

func TestIdleLinksCloseButNotTheOneToADirectHost(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{Direct: true})
		a.reaches(b, 2*time.Second)
		time.Sleep(10 * time.Minute)
		assert.Equal(w, []identity.ID{host.self}, a.transport.mux.Linked())
		c := w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		w.within(50*time.Millisecond, "a learns of c", func() bool { return isMember(a.ledger.current(), c.self) })
	})
}

func TestStatusLeavesIdlePeersIdle(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		_, a, b := w.twoHomes(opts)
		time.Sleep(time.Second)
		assert.True(w, a.sees(b).Online)
		time.Sleep(time.Second)
		assert.Equal(w, api.PathIdle, a.sees(b).Path)
		assert.Equal(w, api.PathIdle, b.sees(a).Path)
		b.down()
		time.Sleep(time.Second)
		assert.False(w, a.sees(b).Online)
	})
}

func TestPeersAreNamedInEveryWay(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(api.HostOptions{})
		time.Sleep(time.Second)
		for _, name := range []string{" B ", b.addr().String(), a.sees(b).IPv6.String(), b.self.String()} {
			pong, err := a.Ping(w.Context(), name)
			require.NoError(w, err)
			assert.Equal(w, b.self, pong.Peer.ID)
		}
		b.down()
		for name, want := range map[string]string{"a": "is this machine", "nas": "the others are b, host", "b": "no reply from b"} {
			_, err := a.Ping(w.Context(), name)
			assert.ErrorContains(w, err, want)
		}
	})
}

func TestRouteDoesNotAllocate(t *testing.T) {
	key := identity.NewKey()
	range4, err := roster.DrawRange(nil)
	require.NoError(t, err)
	r, err := roster.Create(key, roster.Founding{Name: "host", Range4: range4})
	require.NoError(t, err)
	rt := &router{core: &core{}}
	rt.load(r)
	dst, routed := r.Host().IPv6, false
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, routed = rt.Route(dst) }))
	assert.True(t, routed)
}
