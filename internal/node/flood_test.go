package node

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/rendezvous"
)

// A stranger is a machine that belongs to no session.
type stranger struct {
	w        *world
	site     *simnet.Host
	socket   underlay.Conn
	received atomic.Int64 // bytes
}

func (w *world) stranger() *stranger {
	s := &stranger{w: w, site: w.net.Host("stranger", simnet.Public)}
	var err error
	s.socket, err = s.site.Listen(0)
	require.NoError(w, err)
	w.Cleanup(func() { s.socket.Close() })
	w.net.Tap(func(d simnet.Datagram) {
		if d.Receiver == s.site {
			s.received.Add(int64(d.Size))
		}
	})
	return s
}

func (s *stranger) send(datagram []byte, to netip.AddrPort) {
	require.NoError(s.w, s.socket.Write(datagram, len(datagram), to))
}

// eavesdrop returns a function that stops listening, and lists the datagrams delivered.
func (w *world) eavesdrop() func() []simnet.Datagram {
	var (
		mu    sync.Mutex
		heard []simnet.Datagram
		done  bool
	)
	w.net.Tap(func(d simnet.Datagram) {
		mu.Lock()
		defer mu.Unlock()
		if !done && d.Fate == simnet.Delivered {
			d.Payload = bytes.Clone(d.Payload)
			heard = append(heard, d)
		}
	})
	return func() []simnet.Datagram {
		mu.Lock()
		defer mu.Unlock()
		done = true
		return heard
	}
}

// openSession returns two members that anyone can reach, and all that was said
// while they joined, talked by relay and went direct.
func (w *world) openSession() (host, a *machine, heard []simnet.Datagram) {
	tape := w.eavesdrop()
	host = w.machine("host", simnet.Public).mustHost(store.Hosting{})
	inv := host.invite(2, time.Hour)
	a = w.machine("a", simnet.Public).mustJoin(inv)
	w.machine("b", simnet.Home).mustJoin(inv).reaches(a, 5*time.Second)
	a.reaches(host, 5*time.Second)
	time.Sleep(2 * time.Second)
	return host, a, tape()
}

func TestAReplayEarnsAtMostThreeTimesItsSize(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, heard := w.openSession()
		s, replayed := w.stranger(), map[wire.Type]int{}
		for _, d := range heard {
			kind := wire.Type(d.Payload[0])
			if kind.QUIC() {
				kind &= 0xc0 // a long or a short header
			}
			if d.Receiver != host.site && d.Receiver != a.site || replayed[kind] == 20 {
				continue
			}
			replayed[kind]++
			s.received.Store(0)
			s.send(d.Payload, d.To)
			time.Sleep(500 * time.Millisecond)
			assert.LessOrEqual(w, int(s.received.Load()), 3*d.Size, "%s", d)
		}
		s.received.Store(0)
		time.Sleep(2 * time.Minute)
		assert.Zero(w, s.received.Load(), "nothing is sent again later")
		for _, kind := range []wire.Type{
			4, 0x40, 0xc0, wire.TypeHello, wire.TypeHelloBack, wire.TypeRelay,
			wire.TypePing, wire.TypePingBack, wire.TypeSyn, wire.TypeSynAck, wire.TypeOffer,
		} {
			assert.NotZero(w, replayed[kind], "no datagram of type %#x was heard", kind)
		}
		a.reaches(host, time.Second)
	})
}

// flood sends a machine's ports junk and replays, and leaves TCP connections half open.
func (s *stranger) flood(to *machine, heard []simnet.Datagram, random *rand.Rand) (sent int) {
	for _, port := range []uint16{defaultPort, rendezvous.DefaultPort, rendezvous.DefaultOtherPort} {
		for i := range 900 {
			datagram := bytes.Clone(heard[random.IntN(len(heard))].Payload)
			switch i % 3 {
			case 0:
				datagram[random.IntN(min(len(datagram), 48))] = byte(random.Uint32())
			case 1:
				datagram = datagram[:1+random.IntN(len(datagram))]
			}
			s.send(datagram, netip.AddrPortFrom(to.site.Addr(), port))
			sent += len(datagram)
		}
	}
	var dialling sync.WaitGroup
	defer dialling.Wait()
	for range 50 {
		dialling.Go(func() {
			conn, err := s.site.DialTCP(s.w.Context(), netip.AddrPortFrom(to.site.Addr(), rendezvous.DefaultPort).String())
			if err == nil {
				_, _ = conn.Write([]byte("\x16\x03\x01\x3f\xff\x01")) // the start of a long ClientHello
				time.AfterFunc(30*time.Second, func() { conn.Close() })
			}
		})
	}
	return sent
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestAFloodLeavesMemoryFlatAndTrafficFlowing(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, heard := w.openSession()
		s, random, sent := w.stranger(), rand.New(rand.NewPCG(1, 2)), 0
		assail := func() (heap uint64, goroutines int) {
			for range 10 {
				sent += s.flood(host, heard, random) + s.flood(a, heard, random)
				require.True(w, a.delivers(host, time.Second) && host.delivers(a, time.Second))
			}
			time.Sleep(15 * time.Second)
			return liveHeap(), runtime.NumGoroutine()
		}
		heap, goroutines := assail()
		laterHeap, laterGoroutines := assail()
		assert.Less(w, laterHeap, heap+2<<20)
		assert.Less(w, laterGoroutines, goroutines+20)
		assert.Less(w, int(s.received.Load()), sent)

		s.flood(host, heard, random)
		w.machine("late", simnet.Home).mustJoin(host.invite(1, time.Hour)).reaches(a, 5*time.Second)
		time.Sleep(time.Minute)
	})
}
