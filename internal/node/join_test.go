package node

import (
	"errors"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/mux"
	"tunneld/rendezvous"
)

// eachMode runs a scenario for each way to host.
func eachMode(t *testing.T, scenario func(w *world, opts store.Hosting)) {
	for name, options := range map[string]func(*world) store.Hosting{
		"embedded": func(*world) store.Hosting { return store.Hosting{} },
		"direct":   func(*world) store.Hosting { return store.Hosting{Direct: true} },
		"outside": func(w *world) store.Hosting {
			_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
			return store.Hosting{Rendezvous: []string{locator}}
		},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, func(w *world) { scenario(w, options(w)) }) })
	}
}

func TestJoinersTalkAtOnceAndGoDirect(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host := w.machine("host", simnet.Public).mustHost(opts)
		inv := host.invite(2, time.Hour)
		b := w.machine("b", simnet.Home).mustJoin(inv)

		began := time.Now()
		a := w.machine("a", simnet.Home).mustJoin(inv)
		require.True(w, a.delivers(b, 2*time.Second), "the first packet is held, not dropped")
		require.True(w, b.delivers(a, time.Second))
		assert.Less(w, time.Since(began), 1500*time.Millisecond)

		w.within(3*time.Second, "a direct path", func() bool { return a.sees(b).Path == api.PathDirect })
		a.reaches(host, time.Second)
	})
}

func TestBadInvitesAreToldApart(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host := w.machine("host", simnet.Public).mustHost(opts)
		used, expired := host.invite(1, time.Hour), host.invite(1, time.Second)
		w.machine("first", simnet.Home).mustJoin(used)
		time.Sleep(2 * time.Second)

		late := w.machine("late", simnet.Home)
		assert.ErrorIs(w, late.tryJoin(used), roster.ErrInviteUsed)
		assert.ErrorIs(w, late.tryJoin(expired), roster.ErrInviteExpired)
		began := time.Now()
		assert.ErrorContains(w, late.tryJoin(invite.New(used.Host, used.Servers, used.HostAddrs)), "this invite")
		assert.Less(w, time.Since(began), 10*time.Second)
		late.requireUntouched()
		assert.Equal(w, 2, host.Roster.Current().Len())

		late.mustJoin(host.invite(1, time.Hour))
	})
}

func TestJoinSaysWhoIsMissing(t *testing.T) {
	simulate(t, func(w *world) {
		server, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		host := w.machine("host", simnet.Home).mustHost(store.Hosting{Rendezvous: []string{locator}})
		inv := host.invite(1, time.Hour)
		w.machine("b", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a := w.machine("a", simnet.Home)

		host.down()
		assert.ErrorIs(w, a.tryJoin(inv), rendezvous.ErrHostOffline)
		server.Close()
		assert.ErrorContains(w, a.tryJoin(inv), "cannot reach the rendezvous at "+inv.Servers[0].Addrs[0])
		a.requireUntouched()
	})
}

func TestOneOfManyWinsASingleUse(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{})
		inv := host.invite(1, time.Hour)
		errs := make([]error, 3)
		var racing sync.WaitGroup
		for i, name := range []string{"a", "b", "c"} {
			m := w.machine(name, simnet.Home)
			racing.Go(func() { errs[i] = m.tryJoin(inv) })
		}
		racing.Wait()
		assert.ElementsMatch(w, []error{nil, roster.ErrInviteUsed, roster.ErrInviteUsed}, errs)
	})
}

func TestClashingRangeLeavesTheInviteUnspent(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{Range: netip.MustParsePrefix("192.168.0.0/16")})
		inv := host.invite(1, time.Hour)
		a := w.machine("a", simnet.Home)
		assert.ErrorContains(w, a.tryJoin(inv), "192.168.0.0/16 clashes")
		a.requireUntouched()
		w.machine("b", simnet.Public).mustJoin(inv)
	})
}

func TestJoinerThatFailedLateTriesAgain(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host := w.machine("host", simnet.Public).mustHost(opts)
		inv := host.invite(1, time.Hour)
		a, broken := w.machine("a", simnet.Home), errors.New("no device")
		a.cfg.OpenDevice = func([]netip.Prefix, int) (wgtun.Device, error) { return nil, broken }
		require.ErrorIs(w, a.tryJoin(inv), broken)
		a.requireUntouched()

		a.cfg.OpenDevice = a.openDevice
		a.mustJoin(inv).reaches(host, 2*time.Second)
		assert.Equal(w, 2, host.Roster.Current().Len())
	})
}

func TestVisitorMayOnlyJoinAndExpires(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{Direct: true})
		inv := host.invite(1, time.Hour)
		m := w.machine("visitor", simnet.Home)
		key := identity.NewKey()
		m.Node = newNode(m.cfg, key, ledger.New(key, inv.Host, nil))
		require.NoError(w, m.listen(inv.Pass(m.id())))
		m.Transport.Accept(true)
		m.Transport.Book.Greet(inv.Host, inv.HostAddrs)

		header := mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		host.Transport.Mux.Handle(header, func(*mux.Stream) {})
		_, err := m.Transport.Mux.Open(w.Context(), inv.Host, header)
		assert.ErrorContains(w, err, "only members may open")

		require.Len(w, host.Transport.Mux.Linked(), 1)
		time.Sleep(transport.VisitLife)
		assert.Empty(w, host.Transport.Mux.Linked())
	})
}
