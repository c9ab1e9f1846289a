package mux

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/base/tally"
	"tunneld/internal/testing/segments"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/seal"
)

// A testKernel is a device with offloads and queues. It keeps what is written to it.
type testKernel struct {
	*testDevice
	queues []offload.Queue

	mu      sync.Mutex
	mute    bool
	packets [][]byte
	writes  map[*testQueue]int
}

type testQueue struct {
	kernel *testKernel
	frames chan offload.Frame
}

func newTestKernel(d *testDevice, queues int) *testKernel {
	k := &testKernel{testDevice: d, writes: map[*testQueue]int{}}
	for range queues {
		k.queues = append(k.queues, &testQueue{k, make(chan offload.Frame, 64)})
	}
	return k
}

func (k *testKernel) Queues() ([]offload.Queue, error) { return k.queues, nil }
func (*testKernel) Runs() offload.Runs                 { return offload.Runs{TCP: true, UDP: true} }

// send keeps a flow to one queue.
func (k *testKernel) send(r segments.Run) {
	k.queues[int(r.From.Port())%len(k.queues)].(*testQueue).frames <- r.Frame()
}

// taken returns the packets of the next second, and how many writes brought them.
func (k *testKernel) taken() (packets [][]byte, writes int) {
	time.Sleep(time.Second)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, n := range k.writes {
		writes += n
	}
	clear(k.writes)
	packets, k.packets = k.packets, nil
	return packets, writes
}

func (q *testQueue) Read(wait bool) (offload.Frame, error) {
	if !wait && len(q.frames) == 0 {
		return offload.Frame{}, nil
	}
	select {
	case f := <-q.frames:
		return f, nil
	case <-q.kernel.closed:
		return offload.Frame{}, os.ErrClosed
	}
}

func (q *testQueue) Write(f offload.Frame) error {
	k := q.kernel
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.writes[q]++; !k.mute {
		k.packets = append(k.packets, segments.Cut(f)...)
	}
	return nil
}

func kernelPair(t *testing.T, kind tunnelKind) (a, b *tunnelNode) {
	kind.queues = max(kind.queues, 1)
	a, b = pairOf(t, kind, kind)
	a.kernel.send(a.run(0, 1))
	got, _ := b.kernel.taken()
	require.Len(t, got, 1)
	return a, b
}

func (n *tunnelNode) run(port uint16, size int) segments.Run {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(port)}).Read(payload)
	return segments.Run{From: netip.AddrPortFrom(n.addr, port), To: netip.AddrPortFrom(n.other.addr, 80), Segment: 1368, Payload: payload}
}

func TestARunIsCutAndJoinedAgain(t *testing.T) {
	for _, speaks := range []Header{wireGuardHeader, packetsHeader} {
		for _, udp := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				a, b := kernelPair(t, tunnelKind{speaks: speaks})
				r := a.run(1, 60_000)
				r.UDP = udp
				a.kernel.send(r)
				got, writes := b.kernel.taken()
				assert.Equal(t, r.Packets(), got)
				assert.Equal(t, 1, writes)
				assert.EqualValues(t, 1+len(got), a.counters.Tunnel.Tx.Packets.Load())
				assert.Equal(t, a.counters.Tunnel.Tx.Bytes.Load(), b.counters.Tunnel.Rx.Bytes.Load())
			})
		}
	}
}

func TestALostDatagramCostsOneSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := kernelPair(t, tunnelKind{})
		r, count := a.run(1, 60_000), 0
		a.lose(1, func(d []byte) bool { count++; return isSealed(d) && count == 10 })
		a.kernel.send(r)
		got, _ := b.kernel.taken()
		assert.Equal(t, slices.Delete(r.Packets(), 9, 10), got)
	})
}

func TestANarrowPathNeedsNoFragments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fit = 1220
		a, b := kernelPair(t, tunnelKind{fit: fit})
		a.divert.Store(new(func(d []byte) bool {
			assert.LessOrEqual(t, len(d), fit)
			if isSealed(d) { // forged pieces, which must not cost a packet its place
				for i := range byte(10) {
					forged := slices.Clone(d)
					forged[9] += 1 + i
					b.mux.Deliver(a.key.ID(), [][]byte{forged})
				}
			}
			return false
		}))
		tcp, udp, jumbo := a.run(1, 30_000), a.run(2, 3000), a.run(3, 8900)
		udp.UDP, jumbo.UDP, jumbo.Segment = true, true, 8900
		for _, r := range []segments.Run{tcp, udp, jumbo} {
			a.kernel.send(r)
		}
		tcp.Segment = fit - seal.Overhead - 40
		got, _ := b.kernel.taken()
		assert.Equal(t, slices.Concat(tcp.Packets(), udp.Packets(), jumbo.Packets()), got)
	})
}

func TestAReleasedNodesTrainArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := kernelPair(t, version1)
		r, keys := a.run(1, 60_000), a.keys()
		train := r.Whole()
		binary.BigEndian.PutUint16(train[20+16:], uint16(r.Segment))
		counter, _ := keys.Reserve(1)
		b.mux.Deliver(a.key.ID(), [][]byte{keys.Seal(nil, counter, seal.Label{}, train), keys.Seal(nil, counter+1, seal.Label{}, []byte("no packet"))})
		got, writes := b.kernel.taken()
		assert.Equal(t, r.Packets(), got)
		assert.Equal(t, 1, writes)
		assert.Equal(t, 1, b.drops(tally.BadPacket))
	})
}

func TestFlowsKeepTheirOrderOnSeveralLoops(t *testing.T) {
	for _, queues := range [][2]int{{4, 4}, {8, 3}, {2, 1}} {
		synctest.Test(t, func(t *testing.T) {
			const flows = 8
			a, b := pairOf(t, tunnelKind{queues: queues[0]}, tunnelKind{queues: queues[1]})
			var senders sync.WaitGroup
			var want, got [flows][]byte
			for port := range uint16(flows) {
				senders.Go(func() {
					for i := range 60 { // the first are held, and both bulk and lone packets follow
						r := a.run(port, []int{50_000, 100, 3000}[i%3])
						if i < 12 {
							r.Payload = r.Payload[:100] // so that the hold has room
						}
						r.Seq = uint32(len(want[port]))
						want[port] = append(want[port], r.Payload...)
						a.kernel.send(r)
						time.Sleep(time.Duration(i%4/3) * testRTT)
					}
				})
			}
			senders.Wait()
			time.Sleep(time.Second)
			b.kernel.mu.Lock()
			assert.Len(t, b.kernel.writes, queues[1], "loops in use")
			b.kernel.mu.Unlock()
			packets, _ := b.kernel.taken()
			for _, packet := range packets {
				r, ok := segments.ParseTCP(packet)
				require.True(t, ok)
				require.Equal(t, uint32(len(got[r.From.Port()])), r.Seq)
				got[r.From.Port()] = append(got[r.From.Port()], r.Payload...)
			}
			assert.True(t, slices.EqualFunc(want[:], got[:], bytes.Equal))
		})
	}
}

func TestRunsDoNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := kernelPair(t, tunnelKind{})
		one := make([][]byte, 1)
		a.divert.Store(new(func(d []byte) bool {
			one[0] = d
			b.mux.Deliver(a.mux.self, one)
			return true
		}))
		b.kernel.mute = true
		f := a.run(0, 60_000).Frame()
		whole := slices.Clone(f.Packet)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			copy(f.Packet, whole)
			a.kernel.queues[0].(*testQueue).frames <- f
			synctest.Wait()
		}))
		assert.EqualValues(t, 1+101*f.Count(), b.counters.Tunnel.Rx.Packets.Load())
	})
}
