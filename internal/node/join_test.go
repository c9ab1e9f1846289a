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
	"tunneld/internal/invite"
	"tunneld/internal/roster"
	"tunneld/internal/simnet"
	"tunneld/mux"
	"tunneld/rendezvous"
)

// eachMode runs a scenario for each way to host.
func eachMode(t *testing.T, scenario func(w *world, opts api.HostOptions)) {
	for name, options := range map[string]func(*world) api.HostOptions{
		"embedded": func(*world) api.HostOptions { return api.HostOptions{} },
		"direct":   func(*world) api.HostOptions { return api.HostOptions{Direct: true} },
		"outside": func(w *world) api.HostOptions {
			_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
			return api.HostOptions{Rendezvous: []string{locator}}
		},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, func(w *world) { scenario(w, options(w)) }) })
	}
}

func TestJoinersTalkAtOnceAndGoDirect(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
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
	eachMode(t, func(w *world, opts api.HostOptions) {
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
		assert.Equal(w, 2, host.ledger.current().Len())

		late.mustJoin(host.invite(1, time.Hour))
	})
}

func TestJoinSaysWhoIsMissing(t *testing.T) {
	simulate(t, func(w *world) {
		server, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		host := w.machine("host", simnet.Home).mustHost(api.HostOptions{Rendezvous: []string{locator}})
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
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{})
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
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Range: netip.MustParsePrefix("192.168.0.0/16")})
		inv := host.invite(1, time.Hour)
		a := w.machine("a", simnet.Home)
		assert.ErrorContains(w, a.tryJoin(inv), "192.168.0.0/16 clashes")
		a.requireUntouched()
		w.machine("b", simnet.Public).mustJoin(inv)
	})
}

func TestJoinerThatFailedLateTriesAgain(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		host := w.machine("host", simnet.Public).mustHost(opts)
		inv := host.invite(1, time.Hour)
		a, broken := w.machine("a", simnet.Home), errors.New("no device")
		a.cfg.OpenDevice = func([]netip.Prefix, int) (wgtun.Device, error) { return nil, broken }
		require.ErrorIs(w, a.tryJoin(inv), broken)
		a.requireUntouched()

		a.cfg.OpenDevice = a.openDevice
		a.mustJoin(inv).reaches(host, 2*time.Second)
		assert.Equal(w, 2, host.ledger.current().Len())
	})
}

func TestVisitorMayOnlyJoinAndExpires(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		inv := host.invite(1, time.Hour)
		m := w.machine("visitor", simnet.Home)
		m.Node = newNode(m.cfg, identity.NewKey(), inv.Host)
		require.NoError(w, m.listen(inv.Pass(m.self)))
		m.transport.gate.open.Store(true)
		require.NoError(w, joiner{m.core, m.transport, m.servers, inv}.reachHost(w.Context()))

		header := mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		host.transport.mux.Handle(header, func(*mux.Stream) {})
		_, err := m.transport.mux.Open(w.Context(), inv.Host, header)
		assert.ErrorContains(w, err, errVisitor.Error())

		require.Len(w, host.transport.mux.Linked(), 1)
		time.Sleep(visitLife)
		assert.Empty(w, host.transport.mux.Linked())
	})
}

func TestVisitorsAreBounded(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		crowd := func(inv invite.Invite) (admitted int) {
			for range maxVisitorsPerInvite + 1 {
				if id := identity.NewKey().ID(); host.transport.gate.admit(id, inv.Pass(id)) {
					admitted++
				}
			}
			return admitted
		}
		assert.Zero(w, crowd(invite.New(host.self, nil, nil)))
		for range maxVisitors / maxVisitorsPerInvite {
			assert.Equal(w, maxVisitorsPerInvite, crowd(host.invite(1, time.Hour)))
		}
		assert.Zero(w, crowd(host.invite(1, time.Hour)))
		time.Sleep(visitLife + time.Second)
		assert.Equal(w, maxVisitorsPerInvite, crowd(host.invite(1, time.Hour)))
	})
}
