package rendezvous

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

func (w *world) tables() (nodes, bindings, pending int) {
	w.server.mu.RLock()
	defer w.server.mu.RUnlock()
	return len(w.server.bindings.nodes), len(w.server.bindings.byRoute), w.server.bindings.pending
}

func TestHelloReflectsWithoutState(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.newCarrier(identity.NewKey())
		var fromPort uint16
		w.net.Tap(func(d simnet.Datagram) { fromPort = d.From.Port() })
		for flags, port := range map[wire.HelloFlags]uint16{0: DefaultPort, wire.HelloCrossed: DefaultOtherPort} {
			back := c.say(wire.Hello{Flags: flags, Nonce: 7})
			observed := wire.AddrOf(netip.AddrPortFrom(c.machine.PublicAddr(), 6107))
			assert.Equal(w, wire.HelloBack{Nonce: 7, Observed: observed, Cookie: back.Cookie, OtherPort: DefaultOtherPort, Features: wire.FeatureNotes}, back)
			assert.Equal(w, port, fromPort)
		}
		nodes, _, _ := w.tables()
		assert.Zero(w, nodes)
	})
}

func TestBindingTakesCookieMACAndSeq(t *testing.T) {
	simulate(t, func(w *world) {
		c, other := w.newCarrier(identity.NewKey()), w.newCarrier(identity.NewKey())
		cookie := c.say(c.hello(wire.MAC{})).Cookie
		assert.Zero(w, other.say(c.hello(cookie)).Binding, "another address's cookie")
		forged := c.hello(cookie)
		forged.MAC[0]++
		assert.Zero(w, c.say(forged).Binding, "a wrong MAC")

		time.Sleep(cookiePeriod)
		good := c.hello(cookie)
		assert.NotZero(w, c.say(good).Binding, "the last period's cookie")
		assert.Zero(w, c.say(good).Binding, "a replay")
		time.Sleep(registerGrace + 2*sweepInterval)
		_, bindings, pending := w.tables()
		assert.Zero(w, bindings+pending, "it never registered")
		assert.Zero(w, c.say(good).Binding, "a replay after expiry")

		time.Sleep(2 * cookiePeriod)
		assert.Zero(w, c.say(c.hello(cookie)).Binding, "an old cookie")
		nodes, _, _ := w.tables()
		assert.Zero(w, nodes)
	})
}

func TestReplayDoesNotUndoRestart(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.newCarrier(identity.NewKey())
		seen, before := c.bind()
		delayed := c.hello(before.Cookie)
		c.boot++
		_, after := c.bind()
		require.NotZero(w, after.Binding)
		assert.NotEqual(w, before.Binding, after.Binding)

		assert.Zero(w, c.say(seen).Binding)
		assert.Zero(w, c.say(delayed).Binding)
		assert.Equal(w, after.Binding, c.say(c.hello(after.Cookie)).Binding)
	})
}

func TestOneSourceCannotFillTheServer(t *testing.T) {
	simulate(t, func(w *world) {
		c, bound := w.newCarrier(identity.NewKey()), 0
		for range maxPendingPerSource + 5 {
			key := identity.NewKey()
			secret, err := key.Agree(wire.HelloPurpose, w.config.Key.ID())
			require.NoError(w, err)
			hello := wire.Hello{Flags: wire.HelloBind, Node: key.ID(), Seq: 1}
			addr := netip.AddrPortFrom(c.machine.PublicAddr(), uint16(10000+bound))
			hello.MAC = hello.Sum(secret)
			if w.server.bind(greeting{Hello: hello, from: route{new(recorder), addr}}, secret) != 0 {
				bound++
			}
		}
		assert.Equal(w, maxPendingPerSource, bound)
		w.host()
	})
}

func TestMovingKeepsBindingAndConnection(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		conn := m.current().line.conn
		m.machine.Move(w.net.Router("cafe", simnet.Home))
		assert.False(w, w.reaches(m, host), "its new address is not bound yet")
		time.Sleep(wire.HelloInterval)
		assert.True(w, w.reaches(host, m))
		assert.Len(w, w.presence(m), 2)
		assert.Same(w, conn, m.current().line.conn)
	})
}

func TestRestartedNodeTakesOverAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, killed := w.host(), w.member(key)
		killed.machine.BlockUDP(true)
		again := w.member(key)
		assert.True(w, w.reaches(host, again))
		assert.False(w, again.Cloned())
	})
}

func TestEarlierCloneKeepsItsSeat(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, original := w.host(), w.member(key)
		clone := w.member(key)
		for range 4 {
			time.Sleep(2 * wire.HelloInterval)
			assert.NoError(w, original.Err())
			assert.True(w, original.Cloned())
			assert.ErrorIs(w, clone.Err(), errCloned)
			assert.True(w, w.presence(host)[key.ID()].Cloned)
			assert.True(w, w.reaches(host, original))
			assert.False(w, w.reaches(clone, host))
		}
		original.machine.BlockUDP(true)
		time.Sleep(wire.BindingLife + 10*time.Second)
		assert.True(w, w.reaches(host, clone))
		assert.False(w, clone.Cloned())
	})
}
