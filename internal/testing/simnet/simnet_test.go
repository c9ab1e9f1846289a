package simnet

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
)

const port = 6107

// A world is a network, a public server, and the record of all datagrams.
type world struct {
	*Net
	t      *testing.T
	server *Host
	log    []Datagram
}

func simulate(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Net: New(1), t: t}
		w.Narrate(t)
		w.Tap(func(d Datagram) { w.log = append(w.log, d) })
		w.server = w.Host("server", Public)
		test(t, w)
	})
}

// socket returns the host's socket on port, which it opens if need be.
func (w *world) socket(h *Host) underlay.Conn {
	_, _ = h.Listen(port)
	return h.sockets[port]
}

// settle waits for all datagrams to land, and returns the last.
func (w *world) settle() (last Datagram) {
	time.Sleep(time.Second)
	w.locked(func() { last = w.log[len(w.log)-1] })
	return last
}

func (w *world) send(from *Host, to netip.AddrPort) Datagram { return w.sendTTL(from, to, defaultTTL) }

func (w *world) sendTTL(from *Host, to netip.AddrPort, ttl int) Datagram {
	require.NoError(w.t, w.socket(from).WriteTTL([]byte("x"), ttl, to))
	return w.settle()
}

func (w *world) public(h *Host) netip.AddrPort {
	w.socket(h)
	return netip.AddrPortFrom(h.PublicAddr(), port)
}

func TestMappingAndFiltering(t *testing.T) {
	for kind, want := range map[Kind]struct {
		first, second uint16
		stranger      Fate
	}{
		Public:     {port, port, Delivered},
		Cone:       {port, port, Delivered},
		Home:       {port, port, Filtered},
		Leaky:      {port, port, Filtered},
		Sequential: {20000, 20001, Filtered},
		Random:     {stranger: Filtered},
	} {
		t.Run(kind.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				a := w.Host("a", kind)
				first, second := w.send(a, w.public(w.server)), w.send(a, w.public(w.Host("other", Public)))
				if kind == Random {
					assert.NotEqual(t, first.From, second.From)
				} else {
					assert.Equal(t, []uint16{want.first, want.second}, []uint16{first.From.Port(), second.From.Port()})
				}
				assert.Equal(t, Delivered, w.send(w.server, first.From).Fate)
				assert.Equal(t, want.stranger, w.send(w.Host("stranger", Public), first.From).Fate)
				time.Sleep(DefaultTimeout)
				assert.Equal(t, want.stranger, w.send(w.server, first.From).Fate)
			})
		})
	}
}

func TestAnEarlyProbeSpoilsALeakyPort(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.Host("a", Leaky)
		for range 3 {
			w.send(w.server, w.public(a))
			time.Sleep(DefaultTimeout * 2 / 3)
		}
		assert.NotEqual(t, w.public(a), w.send(a, w.public(w.server)).From)
	})
}

func TestOpenersPunchTwoLayers(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.Router("outer", Leaky).Router("inner", Home).Host("a"), w.Host("b", Leaky)
		hops := a.Trace(t.Context(), w.public(w.server), 8)
		require.Len(t, hops, 3)
		assert.Equal(t, Expired, w.sendTTL(a, w.public(b), len(hops)).Fate)
		assert.Zero(t, b.Router().Entries())
		assert.Equal(t, Delivered, w.send(b, w.public(a)).Fate)
		assert.Equal(t, Delivered, w.send(a, w.public(b)).Fate)
	})
}

func TestLANAndMovement(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.Router("r", Cone)
		a, b := r.Host("a"), r.Host("b")
		assert.Equal(t, Filtered, w.send(b, w.public(a)).Fate, "no hairpin")
		assert.Equal(t, Delivered, w.send(b, netip.AddrPortFrom(a.Addr(), port)).Fate)
		assert.Equal(t, Delivered, w.send(a, netip.MustParseAddrPort("127.0.0.1:6107")).Fate)

		old := w.send(a, w.public(w.server)).From
		assert.NotEqual(t, old, w.send(b, w.public(w.server)).From)
		r.Renumber()
		assert.Equal(t, NoRoute, w.send(w.server, old).Fate)
		assert.Equal(t, []int{0, 2}, []int{r.Entries(), r.PeakEntries()})

		changes := a.Changes(t.Context())
		a.Move(w.Router("cafe", Web))
		assert.Len(t, changes, 1)
		assert.Equal(t, Filtered, w.send(a, w.public(w.server)).Fate)

		r.SetBackground(10)
		time.Sleep(time.Minute)
		assert.InDelta(t, 300, r.Entries(), 60)
	})
}

func TestIPv6(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.Host("a", Random), w.Host("b", Cone)
		a.SetStack(IPv6Only)
		b.SetStack(DualStack)
		assert.ErrorIs(t, w.socket(a).Write([]byte("x"), 1, w.public(b)), syscall.ENETUNREACH)
		assert.Equal(t, Filtered, w.send(a, netip.AddrPortFrom(b.Addr6(), port)).Fate)
		assert.Equal(t, Delivered, w.send(b, netip.AddrPortFrom(a.Addr6(), port)).Fate)
	})
}

func TestFaults(t *testing.T) {
	for want, fault := range map[Fate]func(*world, *Host){
		Lost:    func(w *world, _ *Host) { w.SetLoss(1) },
		Severed: func(w *world, a *Host) { w.Cut(w.server, a) },
		Blocked: func(w *world, _ *Host) { w.server.BlockUDP(true) },
		TooBig:  func(_ *world, a *Host) { a.SetMTU(28) },
		Dropped: func(w *world, _ *Host) { w.SetDrop(func(d Datagram) bool { return d.Size == 1 }) },
	} {
		simulate(t, func(t *testing.T, w *world) {
			a := w.Host("a", Home)
			fault(w, a)
			assert.Equal(t, want, w.send(a, w.public(w.server)).Fate)
		})
	}
}

func TestASeedRepeats(t *testing.T) {
	run := func() (story []string) {
		simulate(t, func(t *testing.T, w *world) {
			w.SetLoss(0.2)
			w.SetDuplication(0.2)
			w.SetJitter(time.Millisecond)
			require.NoError(t, w.socket(w.Host("a", Random)).Write(make([]byte, 64), 1, w.public(w.server)))
			w.settle()
			for _, d := range w.log {
				story = append(story, d.String())
			}
		})
		return story
	}
	first := run()
	assert.Greater(t, len(first), 64)
	assert.Equal(t, first, run())
}

func TestBatches(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, start := w.Host("a", Home), make([]byte, underlay.ReadSize), time.Now()
		w.server.SetLatency(time.Millisecond)
		require.NoError(t, w.socket(a).Write([]byte("aabbc"), 2, w.public(w.server)))
		server := w.socket(w.server)
		n, segment, from, err := server.Read(b)
		require.NoError(t, err)
		assert.Equal(t, []any{"aabbc", 2, w.public(a)}, []any{string(b[:n]), segment, from})
		assert.Equal(t, DefaultLatency+time.Millisecond, time.Since(start))

		time.AfterFunc(time.Second, func() { _ = server.Close() })
		_, _, _, err = server.Read(b)
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestTCP(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.Host("a", Web)
		w.SetName("server.test", w.server.Addr())
		_, err := a.DialTCP(t.Context(), "server.test:443")
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err = a.DialTCP(ctx, "server.test:80")
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		listener, err := w.server.ListenTCP(":443")
		require.NoError(t, err)
		client, err := a.DialTCP(t.Context(), "server.test:443")
		require.NoError(t, err)
		server, err := listener.Accept()
		require.NoError(t, err)

		w.Cut(a, w.server)
		go func() {
			_, _ = client.Write(make([]byte, 3*window))
			_ = client.Close()
		}()
		require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = server.Read(make([]byte, 1))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)

		w.Heal(a, w.server)
		require.NoError(t, server.SetDeadline(time.Time{}))
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Len(t, got, 3*window)
	})
}
