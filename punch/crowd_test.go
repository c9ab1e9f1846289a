package punch

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// dialCounter makes a node whose every attempt at a stream is counted, and fails.
func (w *world) dialCounter() (*node, *atomic.Int32) {
	dials := new(atomic.Int32)
	w.servers[0].tcp = []string{"192.0.2.1:443"}
	return w.node(w.Host("a", simnet.Home), func(c *Config) {
		c.DialStream = func(context.Context, string) (underlay.Conn, error) {
			dials.Add(1)
			return nil, net.ErrClosed
		}
	}), dials
}

func TestReturningServerIsNotDialledByTCP(t *testing.T) {
	for outage := 2 * time.Second; outage < 30*time.Second; outage += 3 * time.Second {
		simulate(t, 1, func(w *world) {
			a, dials := w.dialCounter()
			w.servers[0].stop()
			within(time.Minute, func() bool { return dials.Load() > 0 })
			time.Sleep(outage)
			w.servers[0].start(w.t)
			time.Sleep(headStart) // for a dial whose Hello has been lost already
			before := dials.Load()
			time.Sleep(lastDialGap)
			assert.True(w.t, a.servers[0].Status().Bound)
			assert.Equal(w.t, before, dials.Load(), outage)
		})
	}
}

func TestLateServerIsNotDialledByAnIdleNode(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, dials := w.dialCounter()
		bound := func() bool { return a.servers[0].Status().Bound }
		within(time.Minute, bound)
		w.servers[0].stop()
		within(time.Minute, func() bool { return !bound() })
		time.Sleep(3 * time.Second)
		assert.Zero(w.t, dials.Load())
		time.Sleep(6 * time.Second)
		assert.NotZero(w.t, dials.Load(), "its UDP may be blocked after all")
	})
}

func TestBusyServerIsNotDialledByTCP(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers[0].stop()
		conn, err := w.servers[0].host.Listen(serverPort)
		require.NoError(w.t, err)
		defer conn.Close()
		go refuseHellos(conn)
		a, dials := w.dialCounter()
		time.Sleep(time.Minute)
		assert.False(w.t, a.servers[0].Status().Bound)
		assert.Zero(w.t, dials.Load())
	})
}

func refuseHellos(conn underlay.Conn) {
	buffer := make([]byte, underlay.ReadSize)
	for {
		n, _, from, err := conn.Read(buffer)
		if err != nil {
			return
		}
		hello, _ := wire.ParseHello(buffer[:n])
		back := wire.HelloBack{Nonce: hello.Nonce, Observed: wire.AddrOf(from), Cookie: wire.MAC{1}}.Marshal()
		_ = conn.Write(back, len(back), from)
	}
}
