package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
)

func TestASecondPortGetsPastANeighbourThatTookTheFirst(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers = nil
		host, far := w.nodes(simnet.Public, simnet.Home)
		shared := w.Router("shared", simnet.Home)
		near, neighbour := w.node(shared.Host("near")), w.node(shared.Host("neighbour"))
		for _, n := range []*node{near, far} {
			link(n, host)
			n.Greet(host.id, host.Private()...)
			require.True(w.t, within(time.Second, both(Direct, n, host)))
		}
		neighbour.Greet(far.id, host.Seen(far.id)...)

		release := link(near, far)
		introduce := func(to, other *node) {
			to.Greet(other.id, host.Seen(other.id)...)
			to.Greet(host.id, host.Private()...)
		}
		for range 4 {
			introduce(near, far)
			introduce(far, near)
			time.Sleep(time.Second)
		}
		require.True(w.t, both(Direct, near, far)())
		assert.NotEqual(w.t, near.Port(), far.Seen(near.id)[0].Port())

		release()
		time.Sleep(2 * peerLife)
		for _, n := range []*node{near, far} {
			n.do(func(m *machine) { assert.Zero(w.t, m.second.socket, "the second port stays open") })
		}
	})
}
