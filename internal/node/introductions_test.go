package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestLinkedMembersAreIntroducedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(store.Hosting{Direct: true})
		a.reaches(b, 2*time.Second)
		time.Sleep(10 * time.Second)
		a.site.Move(w.net.Router("cafe", simnet.Home))
		a.reaches(b, 3*time.Second)
	})
}

func TestIntroductionsSpanIPVersions(t *testing.T) {
	simulate(t, func(w *world) {
		host, both := w.machine("host", simnet.Public), w.machine("both", simnet.Home)
		host.site.SetStack(simnet.DualStack)
		both.site.SetStack(simnet.IPv6Only)
		inv := host.mustHost(store.Hosting{Direct: true}).invite(2, time.Hour)
		both.mustJoin(inv).site.SetStack(simnet.DualStack)
		old := w.machine("old", simnet.Home).mustJoin(inv)
		time.Sleep(time.Minute)
		require.Contains(w, host.sees(both).Endpoint, both.site.Addr6().String())
		old.reaches(both, 2*time.Second)
	})
}

func TestMembersSoonReturnToTheirHost(t *testing.T) {
	for outage := 2 * time.Minute; outage < 150*time.Second; outage += 10 * time.Second {
		simulate(t, func(w *world) {
			host, a, b := w.twoHomes(store.Hosting{Direct: true})
			host.down()
			time.Sleep(outage)
			host.resume()
			w.within(3*time.Second, "both are back", func() bool { return host.sees(a).Online && host.sees(b).Online })
		})
	}
}
