package punch

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

func TestDataDoesNotWaitForTheMachine(t *testing.T) {
	for kind, nat := range map[PathKind]simnet.Kind{Direct: simnet.Home, Relay: simnet.Random} {
		simulate(t, 1, func(w *world) {
			a, b := w.nodes(nat, nat)
			link(a, b)
			require.True(t, within(3*time.Second, both(kind, a, b)))
			time.Sleep(time.Minute)
			// Simulated time stands still while anything waits for a lock, so the machines get no news.
			for _, n := range []*node{a, b} {
				n.Socket.mu.Lock()
				defer n.Socket.mu.Unlock()
				n.timer.Stop()
				for _, p := range n.machine.peers {
					p.flow.watched.Store(true)
				}
			}
			a.Send(b.id, [][]byte{{request}})
			assert.True(t, within(time.Second, func() bool { return len(a.taken()) > 0 }), kind)
		})
	}
}

func TestFitHasThePathMeasured(t *testing.T) {
	simulate(t, 1, func(w *world) {
		a, b := w.directPair()
		assert.Equal(t, 100, a.Fit(b.id, 100))
		assert.Equal(t, safeSize, a.Fit(b.id, 9000))
		a.Send(b.id, [][]byte{{request}})
		assert.True(t, within(time.Second, func() bool { return a.Fit(b.id, 9000) == rungs[0] }))
		a.Forget(b.id)
		assert.Equal(t, safeSize-wire.RelayHeaderSize, a.Fit(b.id, 9000))
	})
}

func TestDatagramsThatLieEndToEndAreNotCopied(t *testing.T) {
	conn, array := &recorder{keep: true}, make([]byte, 70*1000+10)
	for i := range array {
		array[i] = byte(i / 1000)
	}
	s, w := &Socket{config: Config{Counters: new(tally.Counters)}, sockets: sockets{main: conn}}, way{peer: new(peer), size: safeSize}
	var datagrams [][]byte
	for at := 0; at < len(array); at += 1000 {
		datagrams = append(datagrams, array[at:min(at+1000, len(array))])
	}
	s.write(w, datagrams)
	assert.Equal(t, datagrams, conn.datagrams)
	assert.Equal(t, 2, conn.writes)
	assert.Same(t, &array[underlay.MaxSegments*1000], conn.last)

	conn.datagrams, datagrams = nil, slices.Delete(datagrams[:5], 2, 3)
	s.write(w, datagrams)
	assert.Equal(t, datagrams, conn.datagrams)
}

func TestACrowdedSocketShedsOnlyPackets(t *testing.T) {
	const packet, quic = 4, 0x40
	r := receiver{Socket: &Socket{config: Config{Counters: new(tally.Counters)}}, shedding: true}
	r.data([]byte{packet})
	r.data([]byte{quic})
	assert.Equal(t, [][]byte{{quic}}, r.run)
	assert.EqualValues(t, 1, r.config.Counters.Drops[tally.SocketFull].Load())
}

func TestASocketCrowdedByJunkShedsNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const packet = 4
		r := receiver{Socket: w.node(w.Host("a", simnet.Public)).Socket, shedding: true}
		for range maxJunk {
			r.sort(hop{}, []byte{packet}) // by no known path
		}
		r.data([]byte{packet})
		assert.Len(t, r.run, 1)

		for range maxJunk {
			r.data([]byte{packet})
		}
		assert.NotZero(t, r.config.Counters.Drops[tally.SocketFull].Load(), "once packets are the flood")
	})
}
