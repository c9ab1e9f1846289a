package node

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestGoodbyeDropsTheLinkAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(store.Hosting{})
		a.reaches(b, 2*time.Second)
		time.Sleep(time.Second)
		addr, id, began := b.addr(), b.id(), time.Now()

		b.down()
		assert.Less(w, time.Since(began), control.GoodbyeTimeout)
		time.Sleep(100 * time.Millisecond)
		assert.NotContains(w, a.Transport.Mux.Linked(), id)
		assert.False(w, a.sees(b).Online)
		time.Sleep(transport.StragglerLife)
		assert.Equal(w, api.PathIdle, a.sees(b).Path)

		b.resume()
		assert.Equal(w, addr, b.addr())
		a.reaches(b, time.Second)
	})
}

func TestRestartedPeerIsBackWithoutAServer(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		a.reaches(b, 2*time.Second)
		time.Sleep(3 * time.Second)
		host.crash()

		began := time.Now()
		b.crash()
		assert.Less(w, time.Since(began), 2*control.GoodbyeTimeout, "Close does not wait for silent peers")
		began = time.Now()
		b.resume()
		assert.Zero(w, time.Since(began), "Resume does not wait for the network")
		a.reaches(b, time.Second)

		began = time.Now()
		assert.True(w, a.sees(b).Online)
		assert.LessOrEqual(w, time.Since(began), status.Timeout)
	})
}

func TestHostResumes(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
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
		host, a, b := w.twoHomes(store.Hosting{Rendezvous: []string{locator}})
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
		host, a, b := w.twoHomes(store.Hosting{})
		c := w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a.reaches(b, 2*time.Second)
		a.reaches(c, 2*time.Second)
		time.Sleep(3 * time.Second)
		w.net.Cut(a.site, host.site)

		require.NoError(w, host.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
			return r.Remove(host.key, c.id(), roster.ReasonRemoved, time.Now())
		}))
		w.within(time.Second, "a hears of it from b", func() bool { return a.Roster.Current().Removed(c.id()) })
		assert.NotContains(w, a.Transport.Mux.Linked(), c.id())
		_, stored, _, err := a.cfg.Store.Membership()
		require.NoError(w, err)
		assert.True(w, stored.Removed(c.id()))
	})
}

func TestARemovedMembersAddressesAreForgottenAtTheNextStart(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		a.reaches(b, 2*time.Second)
		require.NoError(w, a.Connect(w.Context(), api.ConnectRequest{Peer: "b", Address: "192.0.2.7"}))
		knows := func(m, peer *machine) bool {
			recent, err := m.cfg.Store.Recent()
			require.NoError(w, err)
			pinned, err := m.cfg.Store.Direct()
			require.NoError(w, err)
			return pinned[peer.id()] != nil || slices.ContainsFunc(recent, func(r store.Recent) bool { return r.ID == peer.id() })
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
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{Direct: true})
		inv := host.invite(2, time.Hour)
		a := w.machine("a", simnet.Public).mustJoin(inv)
		w.net.Cut(a.site, host.site)
		b := w.machine("b", simnet.Random).mustJoin(inv)
		require.NoError(w, b.Connect(w.Context(), api.ConnectRequest{Peer: "a", Address: a.site.Addr().String()}))
		require.False(w, b.delivers(a, 3500*time.Millisecond))

		w.net.Heal(a.site, host.site)
		w.within(10*time.Second, "a learns of b", func() bool { return a.Roster.Current().Has(b.id()) })
		b.reaches(a, time.Second)
	})
}

func TestIdleLinksCloseButNotTheOneToADirectHost(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{Direct: true})
		a.reaches(b, 2*time.Second)
		time.Sleep(10 * time.Minute)
		assert.Equal(w, []identity.ID{host.id()}, a.Transport.Mux.Linked())
		c := w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		w.within(50*time.Millisecond, "a learns of c", func() bool { return a.Roster.Current().Has(c.id()) })
	})
}

func TestStatusLeavesIdlePeersIdle(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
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
		_, a, b := w.twoHomes(store.Hosting{})
		time.Sleep(time.Second)
		for _, name := range []string{" B ", b.addr().String(), a.sees(b).IPv6.String(), b.id().String()} {
			pong, err := a.Observer.Ping(w.Context(), name)
			require.NoError(w, err)
			assert.Equal(w, b.id(), pong.Peer.ID)
		}
		b.down()
		for name, want := range map[string]string{"a": "is this machine", "nas": "the others are b, host", "b": "no reply from b"} {
			_, err := a.Observer.Ping(w.Context(), name)
			assert.ErrorContains(w, err, want)
		}
	})
}
