package mux

import (
	"encoding/hex"
	"errors"
	"math"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/wgshim"
)

// coldStart covers a link, a stream, the offers, a handshake and one packet.
const coldStart = 7 * testRTT

// eachWay runs a test with a as the leader, and then as the follower.
func eachWay(t *testing.T, test func(t *testing.T, a, b *tunnelNode)) {
	for _, role := range []string{"leader", "follower"} {
		t.Run(role, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := tunnelPair(t)
				if role == "follower" {
					a, b = b, a
				}
				test(t, a, b)
			})
		})
	}
}

func warm(a, b *tunnelNode) {
	a.t.Helper()
	a.emit(0)
	b.expect(0, coldStart)
	b.emit(0)
	a.expect(0, testRTT)
}

func TestTunnelHoldsFirstPackets(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		start := time.Now()
		for i := range uint32(maxHeldPackets + 10) {
			a.emit(i)
		}
		for i := range uint32(maxHeldPackets) {
			b.expect(i, coldStart)
		}
		t.Log("first packet after", time.Since(start))
		b.expectNothing()
		assert.Same(t, a, b.heardFrom.Load())
		_, tx := a.mux.Traffic(b.key.ID())
		rx, _ := b.mux.Traffic(a.key.ID())
		assert.Greater(t, min(rx, tx), uint64(maxHeldPackets*64))
	})
}

func TestTunnelBothOpenAtOnce(t *testing.T) {
	for gap := time.Duration(0); gap < 4*testRTT; gap += testRTT / 2 {
		eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
			a.emit(1)
			time.Sleep(gap)
			b.emit(2)
			b.expect(1, coldStart)
			a.expect(2, coldStart)
		})
	}
}

func TestTunnelResendsHandshake(t *testing.T) {
	for name, match := range map[string]func([]byte) bool{
		"initiation":   isInitiation,
		"response":     isResponse,
		"confirmation": func(d []byte) bool { return isTransport(d) && len(d) == device.MessageKeepaliveSize },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader, follower := tunnelPair(t)
				loser := leader
				if name == "response" {
					loser = follower
				}
				left := loser.lose(2, match)
				follower.emit(1)
				leader.expect(1, coldStart+3*firstResendDelay)
				assert.Zero(t, left.Load())

				// The same again when the keys are replaced.
				first := leader.peer(follower.key.ID()).shake.indexes[0].Load()
				time.Sleep(time.Minute)
				warm(leader, follower)
				time.Sleep(55 * time.Second)
				warm(leader, follower)
				left = loser.lose(2, match)
				time.Sleep(20 * time.Second)
				assert.Zero(t, left.Load())
				shake := &leader.peer(follower.key.ID()).shake
				assert.Equal(t, first, shake.indexes[1].Load())
				assert.Less(t, shake.keyAge(), 20*time.Second)
				assert.Less(t, follower.peer(leader.key.ID()).shake.keyAge(), 20*time.Second)
			})
		})
	}
}

func (m *Mux) packetsStreams(id identity.ID) (streams []*Stream) {
	m.mu.Lock()
	l := m.peers[id].link
	m.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.streams {
		if s.header.Kind == Packets {
			streams = append(streams, s)
		}
	}
	return streams
}

func TestTunnelBeginsAgainWhenHandshakeStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := tunnelPair(t)
		left := leader.lose(math.MaxInt32, isInitiation)
		leader.emit(1)
		time.Sleep(time.Second)
		streams := leader.mux.packetsStreams(follower.key.ID())
		require.Len(t, streams, 1)

		// WireGuard's own retry would get the packet through too, but on the same stream.
		time.Sleep(stallTimeout - time.Second + coldStart)
		require.Error(t, streams[0].Context().Err(), "the stalled pairing lives on")
		left.Store(0)
		follower.expect(1, time.Second)
	})
}

func TestTunnelOneWayTrafficOutlivesKeys(t *testing.T) {
	eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
		warm(a, b)
		for i := range uint32(6) {
			time.Sleep(100 * time.Second)
			a.emit(i)
			b.expect(i, testRTT)
		}
	})
}

func TestTunnelAfterRestart(t *testing.T) {
	for _, speaker := range []string{"survivor", "restarted"} {
		t.Run(speaker, func(t *testing.T) {
			eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
				warm(a, b)
				b = b.boot()
				if speaker == "survivor" {
					a.mux.Reset(b.key.ID())
					synctest.Wait()
				} else {
					a, b = b, a
				}
				warm(a, b)
			})
		})
	}
}

func TestTunnelClosesWhenIdle(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		time.Sleep(packetsIdleTime + 2*upkeepInterval)
		assert.Nil(t, a.peer(b.key.ID()))
		assert.Nil(t, b.peer(a.key.ID()))
		time.Sleep(2 * idleTimeout)
		assert.Empty(t, a.mux.Linked())
		// A finalizer that touched the bubble would be fatal.
		runtime.GC()
		runtime.GC()
		warm(a, b)
	})
}

func TestTunnelRetriesRefusedOpen(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		b.routes.set(a.key.ID())
		a.emit(1)
		time.Sleep(2 * maxHeldTime)
		assert.Nil(t, a.peer(b.key.ID()), "gives up with the last held packet")
		a.emit(2)
		b.expectNothing()
		b.routes.set(a.key.ID(), a.prefix())
		b.expect(2, maxReopenDelay)
	})
}

func TestTunnelDropsSpoofedSource(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		idle, lan := netip.MustParseAddr("10.200.0.3"), netip.MustParseAddr("192.168.0.1")
		b.routes.set(identity.ID{3}, netip.PrefixFrom(idle, 32))
		warm(a, b)
		a.dev.in <- numberedPacket(idle, b.addr, 1)
		a.dev.in <- numberedPacket(lan, b.addr, 2)
		b.expectNothing()

		b.routes.set(a.key.ID(), netip.MustParsePrefix("0.0.0.0/0"))
		b.Refresh()
		b.dev.in <- numberedPacket(b.addr, idle, 0) // wanted, but still not in WireGuard
		a.dev.in <- numberedPacket(idle, b.addr, 3)
		a.dev.in <- numberedPacket(lan, b.addr, 4)
		b.expect(4, testRTT)
		assert.EqualValues(t, 3, b.counters.Drops[tally.ForgedSource].Load(), "two by WireGuard's check, and one by ours")
	})
}

func TestTunnelRefusesKeyInUse(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		for _, key := range []device.NoisePublicKey{a.engine.publicKey, b.engine.publicKey} {
			_, err := a.engine.add(identity.ID{3}, terms{key: key})
			assert.Error(t, err)
		}
		warm(a, b)
	})
}

func TestTunnelRefresh(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		a6, b6 := netip.MustParsePrefix("fd00::1/128"), netip.MustParsePrefix("fd00::2/128")
		a.routes.set(b.key.ID(), b.prefix(), b6)
		b.routes.set(a.key.ID(), a6)
		a.Refresh()
		b.Refresh()
		a.emit(1)
		a.dev.in <- numberedPacket(a6.Addr(), b6.Addr(), 2)
		b.expect(2, testRTT)

		b.routes.set(a.key.ID())
		b.Refresh()
		b.expectNothing()
		assert.Nil(t, a.peer(b.key.ID()))
		assert.Nil(t, b.peer(a.key.ID()))
	})
}

func TestTunnelAsksFilter(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		a.denyOut.Store(true)
		a.emit(1)
		b.expectNothing()
		assert.Empty(t, a.mux.Linked())
		a.denyOut.Store(false)
		b.denyIn.Store(true)
		a.emit(2)
		b.expectNothing()
		assert.Same(t, a, b.heardFrom.Load())
	})
}

func TestTunnelOutlivesDeviceTrouble(t *testing.T) {
	eachWay(t, func(_ *testing.T, a, b *tunnelNode) {
		warm(a, b)
		a.dev.errs <- errors.New("bad packet")
		a.dev.events <- tun.EventDown
		a.dev.in <- []byte{0x45}
		warm(a, b)
		a.dev.errs <- os.ErrClosed
		<-a.Done()
	})
}

func TestTunnelBoundsPacketsInFlight(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		const sent = 2 * maxInboxDatagrams
		for i := range uint32(sent) {
			a.emit(i)
		}
		time.Sleep(time.Second) // b's device is full, and blocks
		w := b.device.inbound
		assert.LessOrEqual(t, w.Inside(), wgshim.WindowPackets+receiveBatch)
		for i := range uint32(maxInboxDatagrams) {
			b.expect(i, wgshim.WindowPatience/2) // only tickets can make room this soon
		}
	})
}

func TestASlowUplinkHoldsTheInterfaceBack(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		room := make(chan struct{})
		defer close(room)
		a.divert.Store(new(func(d []byte) bool {
			if isTransport(d) {
				<-room
			}
			return false
		}))
		read := 0
		for end := time.After(10 * wgshim.WindowPatience); end != nil; {
			select {
			case a.dev.in <- numberedPacket(a.addr, b.addr, 0):
				read++
			case <-end:
				end = nil
			}
		}
		assert.Equal(t, wgshim.WindowPackets+1, read, "a window, and one in the pump")
	})
}

func TestTunnelOutlivesReplays(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		a.divert.Store(new(func(d []byte) bool {
			if isTransport(d) {
				b.mux.Deliver(a.key.ID(), slices.Repeat([][]byte{d}, 3*wgshim.WindowPackets))
			}
			return false
		}))
		for i := range uint32(3) {
			a.emit(i)
			b.expect(i, 4*wgshim.WindowPatience)
		}
		b.expectNothing()
	})
}

func TestTunnelDoesNotAllocate(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes WireGuard's pools lose buffers")
	}
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		one := make([][]byte, 1)
		a.divert.Store(new(func(d []byte) bool {
			one[0] = d
			b.mux.Deliver(a.mux.self, one)
			return true
		}))
		packet := numberedPacket(a.addr, b.addr, 1)
		start := time.Now()
		assert.Zero(t, testing.AllocsPerRun(4*wgshim.WindowPackets, func() {
			a.dev.in <- packet
			<-b.dev.out
		}))
		assert.Zero(t, time.Since(start), "a window ran out of patience")
	})
}

// A pipeDevice has a File, as a kernel interface does.
type pipeDevice struct {
	tun.Device
	file *os.File
}

func (d pipeDevice) File() *os.File { return d.file }

func (d pipeDevice) Read(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	if sizes[0], err = d.file.Read(bufs[0][offset:]); err != nil {
		return 0, err
	}
	return 1, nil
}

func TestFileSourceReadsOnAfterInterrupt(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	s, bufs, sizes := fileSource{pipeDevice{file: r}, r}, [][]byte{make([]byte, 8)}, []int{0}
	go s.interrupt()
	for want := range 2 {
		n, err := s.read(bufs, sizes, 0)
		require.NoError(t, err)
		assert.Equal(t, want, n)
		_, err = w.WriteString("packet")
		require.NoError(t, err)
	}
}

func TestOfferEncoding(t *testing.T) {
	message, err := marshalOffer(terms{key: device.NoisePublicKey{0xaa}, nonce: 7})
	require.NoError(t, err)
	assert.Equal(t, "0a20aa"+strings.Repeat("00", 31)+"110700000000000000", hex.EncodeToString(message))
}

func FuzzOffer(f *testing.F) {
	seed, _ := marshalOffer(terms{key: device.NoisePublicKey{1}, nonce: 2})
	f.Add(seed)
	f.Add(seed[:20])
	f.Fuzz(func(t *testing.T, message []byte) {
		if first, err := parseOffer(message); err == nil {
			again, _ := marshalOffer(first)
			second, err := parseOffer(again)
			require.NoError(t, err)
			assert.Equal(t, first, second)
		}
	})
}
