package node

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

// A wiretap hands over each TCP connection that a machine opens.
type wiretap struct {
	*simnet.Host
	opened chan net.Conn
}

func (t wiretap) DialTCP(ctx context.Context, address string) (net.Conn, error) {
	conn, err := t.Host.DialTCP(ctx, address)
	if err == nil {
		t.opened <- conn
	}
	return conn, err
}

func (m *machine) serverAddress() string { return m.Status(context.Background()).Servers[0].Address }

func TestWithoutUDPAStreamCarriesAllUntilUDPReturns(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{ListenTCP: ":443"})
		inv := host.invite(2, time.Hour)
		a, b := w.machine("a", simnet.Home), w.machine("b", simnet.Home).mustJoin(inv)
		tap := wiretap{a.site, make(chan net.Conn, 16)}
		a.cfg.Network = tap
		a.site.BlockUDP(true)
		a.mustJoin(inv).down()
		<-tap.opened

		began := time.Now()
		a.resume()
		a.reaches(b, 4*time.Second)
		w.Logf("first reply after %v", time.Since(began))
		assert.Equal(w, api.PathRelay, a.sees(b).Path)
		time.Sleep(3 * time.Minute)
		require.Len(w, tap.opened, 1, "an idle stream lasts")

		(<-tap.opened).Close()
		a.reaches(b, 2*time.Second)
		require.Len(w, tap.opened, 1)

		host.down()
		host.resume()
		a.reaches(b, 20*time.Second)
		assert.True(w, strings.HasSuffix(a.serverAddress(), ":443"), "the host resumes on its port")

		a.site.BlockUDP(false)
		w.within(20*time.Second, "a is back on UDP", func() bool {
			require.True(w, a.delivers(b, time.Second))
			return strings.HasSuffix(a.serverAddress(), ":6108")
		})
		w.within(5*time.Second, "a direct path", func() bool { return a.delivers(b, time.Second) && a.sees(b).Path == api.PathDirect })

		a.site.BlockUDP(true)
		a.reaches(b, 4*time.Second)
	})
}

func TestANodeWithoutUDPIsOfflineAsSoonAsItStops(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{ListenTCP: ":443"})
		inv := host.invite(2, time.Hour)
		a, b := w.machine("a", simnet.Web).mustJoin(inv), w.machine("b", simnet.Home).mustJoin(inv)
		for range 5 {
			time.Sleep(5 * time.Second)
			require.True(w, b.sees(a).Online)
			a.down()
			time.Sleep(time.Second)
			require.False(w, slices.ContainsFunc(b.Status(w.Context()).Peers, func(p api.Peer) bool { return p.Name == "a" && p.Online }))
			a.resume()
		}
	})
}

func TestLosingEitherOfTwoServersIsBrief(t *testing.T) {
	for _, blocked := range []bool{false, true} {
		for lost := range 2 {
			simulate(t, func(w *world) {
				sites := []*simnet.Host{w.net.Host("near", simnet.Public), w.net.Host("far", simnet.Public)}
				sites[1].SetLatency(20 * time.Millisecond)
				_, near := w.serve(sites[0], identity.NewKey())
				_, far := w.serve(sites[1], identity.NewKey())
				a, b := w.machine("a", simnet.Random).mustHost(store.Hosting{Rendezvous: []string{far, near}}), w.machine("b", simnet.Random)
				b.site.BlockUDP(blocked)
				b.mustJoin(a.invite(1, time.Hour)).reaches(a, 4*time.Second)
				for range 300 {
					require.True(w, a.delivers(b, time.Second) && b.delivers(a, time.Second))
				}
				for _, server := range b.Status(w.Context()).Servers {
					assert.True(w, server.Connected)
				}

				w.net.Cut(sites[lost], a.site)
				w.net.Cut(sites[lost], b.site)
				began := time.Now()
				w.within(2*time.Second, "traffic goes on", func() bool {
					return a.delivers(b, 150*time.Millisecond) && b.delivers(a, 150*time.Millisecond)
				})
				w.Logf("silence of %v", time.Since(began))
			})
		}
	}
}
