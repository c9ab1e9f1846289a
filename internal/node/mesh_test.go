package node

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/internal/base/tally"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/punch"
)

// A mesh is members that all talk to each other.
type mesh []*machine

func (w *world) mesh(host *machine, size int, kind simnet.Kind) (members mesh) {
	inv := host.invite(size, time.Hour)
	for i := range size {
		members = append(members, w.machine(fmt.Sprint("m", i), kind).mustJoin(inv))
	}
	time.Sleep(3 * time.Second)
	return members
}

// talk sends a packet each way between every two members after each gap, for a span.
func (members mesh) talk(gap, span time.Duration) {
	for range span / gap {
		members.each(func(from, to *machine) { from.device.Outbound <- tuntest.Ping(to.addr(), from.addr()) })
		time.Sleep(gap)
		for _, m := range members {
			for len(m.received) > 0 {
				<-m.received
			}
		}
	}
}

func (members mesh) each(f func(from, to *machine)) {
	for _, from := range members {
		for _, to := range members {
			if from != to {
				f(from, to)
			}
		}
	}
}

// A mesh that starts at once fills its server's queue. If that made it repeat itself
// much, or give its rounds up, the queue would never empty.
func TestAMeshGoesDirectThroughAServerThatIsBehind(t *testing.T) {
	const size, pairs = 5, 5 * 4 / 2
	for delay, limit := range map[time.Duration]int64{0: 50, 300 * time.Millisecond: 200, time.Second: 250} {
		simulate(t, func(w *world) {
			host := w.machine("host", simnet.Public).mustHost(store.Hosting{})
			members := w.mesh(host, size, simnet.Home)
			var relayed atomic.Int64
			w.net.Tap(func(d simnet.Datagram) {
				if d.Sender != host.site && wire.Type(d.Payload[0]) == wire.TypeRelay {
					relayed.Add(1)
				}
			})
			host.site.SetLatency(delay)
			members.talk(time.Second, 11*time.Second)
			members.each(func(from, to *machine) { assert.Equal(w, punch.Direct, from.Transport.Path(to.id()).Kind, delay) })
			assert.Less(w, relayed.Load()/pairs, limit, "relayed datagrams for each pair, with a delay of %v", delay)
		})
	}
}

// Members turn to TCP when their Hellos go unanswered, and send by UDP until they hear
// that the stream is bound.
func TestAServerLosesNothingOfMembersThatTurnToTCP(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{ListenTCP: ":443"})
		members := w.mesh(host, 3, simnet.Random)
		members.talk(time.Second, 2*time.Second)
		drops := &host.Node.cfg.Meter.Drops[tally.UnboundSender]
		before := drops.Load()

		w.net.SetDrop(func(d simnet.Datagram) bool { return wire.Type(d.Payload[0]) == wire.TypeHelloBack })
		for _, m := range members {
			m.Transport.Socket.Recheck()
		}
		members.talk(20*time.Millisecond, 2*time.Second)
		for _, m := range members {
			assert.True(w, m.Status(w.Context()).Servers[0].TCP)
		}
		assert.Equal(w, before, drops.Load())
	})
}
