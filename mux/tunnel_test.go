package mux

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

// coldStart covers a link, a stream, the offers, a handshake and one packet.
const coldStart = 7 * testRTT

var version1 = tunnelKind{speaks: wireGuardHeader}

// eachWay runs a test with a as the leader and as the follower, and then again with a
// leader, and a follower, that speaks only version 1.
func eachWay(t *testing.T, test func(t *testing.T, a, b *tunnelNode)) {
	for name, kinds := range map[string][2]tunnelKind{"version 2": {}, "old leader": {0: version1}, "old follower": {1: version1}} {
		for _, role := range []string{"leader", "follower"} {
			t.Run(name+"/"+role, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					a, b := pairOf(t, kinds[0], kinds[1])
					if role == "follower" {
						a, b = b, a
					}
					test(t, a, b)
				})
			})
		}
	}
}

// warm leaves both nodes with keys.
func warm(a, b *tunnelNode) {
	a.t.Helper()
	a.emit(0)
	b.expect(0, coldStart)
	b.emit(0)
	a.expect(0, testRTT)
	time.Sleep(testRTT)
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
		b.dev.in <- numberedPacket(b.addr, idle, 0) // wanted, but still without keys
		a.dev.in <- numberedPacket(idle, b.addr, 3)
		a.dev.in <- numberedPacket(lan, b.addr, 4)
		b.expect(4, testRTT)
		assert.EqualValues(t, 3, b.counters.Drops[tally.ForgedSource].Load())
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
		a.dev.errs <- offload.ErrBadFrame
		a.dev.events <- tun.EventDown
		a.dev.in <- []byte{0x45}
		warm(a, b)
		assert.Equal(t, 1, a.drops(tally.BadPacket))
		a.dev.errs <- os.ErrClosed
		<-a.Done()
	})
}

func TestADeviceThatBlocksHoldsUpOnlyPackets(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		const sent = 3 * maxInboxDatagrams
		for i := range uint32(sent) {
			a.emit(i)
		}
		time.Sleep(time.Second) // b's device is full, and blocks
		_, err := a.mux.Open(t.Context(), b.key.ID(), Header{Kind: Duplex, Method: "none"})
		assert.ErrorAs(t, err, new(*Error), "the link still answers")

		kept := sent - b.drops(tally.InboxFull)
		assert.GreaterOrEqual(t, kept, maxInboxDatagrams)
		assert.LessOrEqual(t, kept, 2*maxInboxDatagrams+cap(b.dev.out))
		got := make([]uint32, kept)
		for i := range got {
			got[i] = <-b.dev.out
		}
		assert.IsIncreasing(t, got)
		b.expectNothing()
	})
}

func TestASlowUplinkHoldsTheInterfaceBack(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		room := make(chan struct{})
		defer close(room)
		a.divert.Store(new(func(d []byte) bool {
			if isSealed(d) {
				<-room
			}
			return false
		}))
		read := 0
		for end := time.After(time.Second); end != nil; {
			select {
			case a.dev.in <- numberedPacket(a.addr, b.addr, 0):
				read++
			case <-end:
				end = nil
			}
		}
		assert.Equal(t, 1, read)
	})
}

func TestTunnelOutlivesReplays(t *testing.T) {
	const replays = 500
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		a.divert.Store(new(func(d []byte) bool {
			if isSealed(d) {
				b.mux.Deliver(a.key.ID(), slices.Repeat([][]byte{d}, replays))
			}
			return false
		}))
		for i := range uint32(3) {
			a.emit(i)
			b.expect(i, testRTT)
		}
		b.expectNothing()
		assert.Equal(t, 3*replays, b.drops(tally.Replayed))
	})
}

func TestTunnelDoesNotAllocate(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		one := make([][]byte, 1)
		a.divert.Store(new(func(d []byte) bool {
			one[0] = d
			b.mux.Deliver(a.mux.self, one)
			return true
		}))
		packet := numberedPacket(a.addr, b.addr, 1)
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			a.dev.in <- packet
			<-b.dev.out
		}))
	})
}

func TestOfferEncoding(t *testing.T) {
	message, err := marshalOffer(terms{key: seal.PublicKey{0xaa}, nonce: 7})
	require.NoError(t, err)
	assert.Equal(t, "0a20aa"+strings.Repeat("00", 31)+"110700000000000000", hex.EncodeToString(message))
}

func FuzzOffer(f *testing.F) {
	seed, _ := marshalOffer(terms{key: seal.PublicKey{1}, nonce: 2})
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
