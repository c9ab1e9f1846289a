package punch

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/websock"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// serveStreams lets nodes that are made from now on reach the server by TCP.
func (w *world) serveStreams() {
	s := w.servers[0]
	s.tcp = []string{netip.AddrPortFrom(s.host.Addr(), 443).String()}
	listener, err := websock.Listen(s.host, s.tcp[0])
	require.NoError(w.t, err)
	listener.Start(func(conn *websock.Conn) { s.serve(conn, conn) })
	w.t.Cleanup(listener.Close)
}

func TestWhyTCPFailedOutlastsLookups(t *testing.T) {
	simulate(t, 1, func(w *world) {
		s := w.servers[0]
		s.tcp = []string{netip.AddrPortFrom(s.host.Addr(), 443).String()} // where nothing listens
		host := w.Host("a", simnet.Home)
		host.BlockUDP(true)
		a := w.node(host)
		time.Sleep(2 * time.Second)
		for range 1000 {
			require.ErrorContains(w.t, a.servers[0].Status().Err, "nor from TCP")
			time.Sleep(20 * time.Millisecond)
		}
	})
}

func TestStreamCarriesTrafficUntilUDPIsBack(t *testing.T) {
	for _, right := range []simnet.Kind{simnet.Home, simnet.Random} {
		simulate(t, 1, func(w *world) {
			w.serveStreams()
			a, b := w.nodes(simnet.Home, right)
			a.host.Router().SetTimeout(time.Hour) // so that a comes back at the same address
			link(a, b)
			require.True(w.t, within(10*time.Second, both(Direct, a, b)))

			a.host.BlockUDP(true)
			assert.Less(w.t, a.silence(b.id, 1400, 10*time.Second), 2500*time.Millisecond)
			time.Sleep(5 * time.Minute)
			assert.True(w.t, a.servers[0].Status().TCP)
			assert.Contains(w.t, a.Path(b.id).Reason, "this network blocks UDP")
			assert.Contains(w.t, b.Path(a.id).Reason, "its network blocks UDP")

			a.host.BlockUDP(false)
			assert.True(w.t, within(heartbeat+5*time.Second, both(Direct, a, b)), right)
			assert.False(w.t, a.servers[0].Status().TCP)
		})
	}
}

func TestDeadStreamIsReplaced(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(w *world, a *node)
		limit time.Duration
	}{
		"roam":     {func(w *world, a *node) { a.host.Move(w.Router("cafe", simnet.Home).WithLAN("192.168.7.0/24")) }, time.Second},
		"renumber": {func(_ *world, a *node) { a.host.Router().Renumber() }, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				w.serveStreams()
				host := w.Host("a", simnet.Home)
				host.BlockUDP(true)
				a, b := w.node(host), w.node(w.Host("b", simnet.Home))
				link(a, b)
				require.True(w.t, within(4*time.Second, both(Relay, a, b)))
				a.silence(b.id, 100, 5*time.Second)

				test.fault(w, a)
				assert.Less(w.t, a.silence(b.id, 100, time.Minute), test.limit)
				a.sockets.mu.RLock()
				defer a.sockets.mu.RUnlock()
				assert.Len(w.t, a.sockets.others, 1, "the old stream is closed")
			})
		})
	}
}

func TestLosingUDPIsBrief(t *testing.T) {
	for latency, limit := range map[time.Duration]time.Duration{
		time.Millisecond: 900 * time.Millisecond, 20 * time.Millisecond: 1100 * time.Millisecond,
	} {
		for seed := range *seeds {
			simulate(t, seed, func(w *world) {
				w.SetLatency(latency)
				w.serveStreams()
				a, b := w.directPair()
				a.silence(b.id, 100, 2*time.Second+time.Duration(seed)*50*time.Millisecond)
				a.host.BlockUDP(true)
				assert.Less(w.t, a.silence(b.id, 100, 5*time.Second), limit)
			})
		}
	}
}

func TestABindingIsRenewedIfAClosedStreamMayHaveTakenIt(t *testing.T) {
	m, _ := loneMachine()
	udp, stream := &line{hop: hop{mainSocket, someAddr(0)}}, &line{hop: hop{socket: m.newSocket()}, stream: true}
	s := &server{lines: []*line{udp, stream}}
	m.servers = append(m.servers, s)
	answer := func(h askedHello) { m.onHelloBack(wire.HelloBack{Nonce: h.Nonce, Binding: 1}) }

	s.lastHello = m.now
	m.hello(s, udp, true)
	m.hello(s, stream, true)
	answer(s.asked[0])
	require.Equal(t, []*line{udp}, s.lines)
	require.LessOrEqual(t, s.nextHello-m.now, nudgeGap)

	m.now = s.nextHello
	m.advance()
	answer(s.asked[len(s.asked)-1])
	assert.Greater(t, s.nextHello-m.now, heartbeat/2)
}

func TestANodeThatHasNeverHadUDPDialsEarly(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.serveStreams()
		host := w.Host("a", simnet.Home)
		host.BlockUDP(true)
		a := w.node(host)
		assert.True(w.t, within(450*time.Millisecond, func() bool { return a.servers[0].Status().TCP }))
	})
}

func TestAMoveDoesNotWaitForADialFromTheOldNetwork(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.serveStreams()
		host := w.Host("a", simnet.Home)
		host.BlockUDP(true)
		a := w.node(host)
		time.Sleep(firstHeadStart + 50*time.Millisecond)
		host.Move(w.Router("cafe", simnet.Home))
		assert.True(w.t, within(2*time.Second, func() bool { return a.servers[0].Status().TCP }))
	})
}
