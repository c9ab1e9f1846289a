package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// An idle node has no traffic to hurry it, yet peers cannot reach it until it is back.
func TestIdleNodeIsSoonBackAfterALongOutage(t *testing.T) {
	for _, kind := range []simnet.Kind{simnet.Home, simnet.Web} {
		for outage := time.Minute; outage < 72*time.Second; outage += time.Second {
			simulate(t, 1, func(w *world) {
				w.serveStreams()
				a := w.node(w.Host("a", kind))
				bound := func() bool { return a.servers[0].Status().Bound }
				require.True(w.t, within(5*time.Second, bound))
				w.Cut(a.host, w.servers[0].host)
				time.Sleep(outage)
				require.False(w.t, bound())
				w.Heal(a.host, w.servers[0].host)
				assert.True(w.t, within(3*time.Second, bound), "%v after %v", kind, outage)
			})
		}
	}
}

func TestANodeThatABusyServerRefusesAsksSeldom(t *testing.T) {
	m, _ := loneMachine()
	l := &line{hop: hop{mainSocket, someAddr(0)}}
	s := &server{lines: []*line{l}, resolving: true}
	m.servers = append(m.servers, s)
	m.bind(s, l, 1)

	m.now = s.nextHello
	m.advance()
	m.onHelloBack(wire.HelloBack{Nonce: s.asked[0].Nonce})
	assert.Greater(t, s.nextHello-m.now, lastHelloGap)
}
