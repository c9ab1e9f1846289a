package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
)

func TestRecheckFindsANewAddressAndIsPaced(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a := w.node(w.Host("a", simnet.Home))
		time.Sleep(3 * time.Second)
		a.host.Router().Renumber()
		a.Recheck()
		require.True(w.t, within(time.Second, func() bool {
			return a.servers[0].Status().Observed.Addr() == a.host.PublicAddr()
		}))

		time.Sleep(5 * time.Second)
		hellos := w.count(func(d simnet.Datagram) bool { return d.To.Port() == serverPort })
		within(time.Minute, func() bool { a.Recheck(); return false })
		assert.InDelta(w.t, int64(time.Minute/recheckGap), hellos.Load(), 1)
		hellos.Store(0)
		time.Sleep(time.Minute)
		assert.LessOrEqual(w.t, hellos.Load(), int64(5), "it is idle again")
	})
}

func TestRecheckWithoutAServerShowsPeersANewAddress(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers = nil
		a, b := w.nodes(simnet.Home, simnet.Public)
		link(a, b)
		a.Greet(b.id, b.Private()...)
		require.True(w.t, within(time.Second, both(Direct, a, b)))
		time.Sleep(3 * time.Second)
		a.host.Router().Renumber()
		a.Recheck()
		assert.True(w.t, within(time.Second, func() bool { return b.Seen(a.id)[0].Addr() == a.host.PublicAddr() }))
	})
}
