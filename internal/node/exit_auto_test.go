package node

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/store"
)

func TestAutoExitIsNearAndSteady(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, _ := w.twoHomes(opts)
		far, near := w.router(host, "far", exitRoute), w.router(host, "near", exitRoute)
		site := netip.MustParseAddr("203.0.113.1")
		staysOn := func(exit *machine, d time.Duration, why string) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Second) {
				require.True(w, a.sendsBy(exit, site), why)
			}
		}
		far.site.SetLatency(40 * time.Millisecond)
		require.NoError(w, a.Routing.SetExitNode(w.Context(), api.AutoExit))
		w.within(time.Second, "the nearest carries", func() bool { return a.sendsBy(near, site) })

		near.crash()
		w.within(4*time.Second, "the other takes over", func() bool { return a.sendsBy(far, site) })
		near.resume()
		time.Sleep(time.Second) // for the keys, which the first packet did not wait for
		staysOn(far, 4*time.Minute, "it went back at once")
		w.within(3*time.Minute, "it goes back", func() bool {
			time.Sleep(5 * time.Second)
			return a.sendsBy(near, site)
		})

		far.site.SetLatency(0)
		near.site.SetLatency(5 * time.Millisecond)
		staysOn(near, 7*time.Minute, "it moved for a trifle")

		require.NoError(w, host.Routing.RevokeRoutes(w.Context(), api.RouteRequest{Member: "near", Routes: []api.Destination{exitRoute}}))
		w.within(3*time.Second, "it leaves one that lost its approval", func() bool { return a.sendsBy(far, site) })
	})
}
