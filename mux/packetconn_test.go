package mux

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// A burstLog notes the length of each call to Send, and passes it on if it has a Network.
type burstLog struct {
	Network
	mu      sync.Mutex
	lengths []int
}

func (l *burstLog) Send(to identity.ID, datagrams [][]byte) {
	l.mu.Lock()
	l.lengths = append(l.lengths, len(datagrams))
	l.mu.Unlock()
	if l.Network != nil {
		l.Network.Send(to, datagrams)
	}
}

func (l *burstLog) take() (lengths []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lengths, l.lengths = l.lengths, nil
	return lengths
}

func TestOnlyFullPacketsWaitAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		conn := mustOpen(t, a, b, echoHeader).link.conn
		log, o := new(burstLog), &newPeer(b.self).outbox
		write := func(count, size int) {
			for range count {
				o.write(log, make([]byte, size))
			}
		}
		write(2, packetSize)
		assert.Equal(t, []int{1, 1}, log.take(), "a handshake")

		o.conn.Store(conn)
		write(1, 50)
		write(2, packetSize)
		write(1, 50)
		assert.Equal(t, []int{1, 3}, log.take(), "a short packet")

		quarter := int(conn.ConnectionStats().CongestionWindow) / packetSize / burstsPerWindow
		write(quarter+2, packetSize)
		assert.Equal(t, []int{quarter}, log.take(), "a share of the window")
		time.Sleep(burstWait)
		synctest.Wait()
		assert.Equal(t, []int{2}, log.take(), "the rest")
	})
}

func TestAFastStreamLeavesInWholeBursts(t *testing.T) {
	assert.LessOrEqual(t, maxBurst*(packetSize+wire.RelayHeaderSize), underlay.MaxBatch)
	synctest.Test(t, func(t *testing.T) {
		n, log := newTestNet(t), new(burstLog)
		a := n.start(identity.NewKey(), func(cfg *Config) { log.Network, cfg.Network = cfg.Network, log })
		b := n.start(identity.NewKey())
		serveEcho(b)
		s, sent := mustOpen(t, a, b, echoHeader), make([]byte, 4<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		go func() {
			_, _ = s.Write(sent) // the reader sees a failure
			_ = s.CloseWrite()
		}()
		echoed, err := io.ReadAll(s)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, echoed))
		assert.Equal(t, maxBurst, slices.Max(log.take()))
	})
}

func TestDatagramsAreReadInOrderAndMakeRoom(t *testing.T) {
	ids := []identity.ID{{1}, {1}, {2}, {3}, {3}}
	peers := map[identity.ID]*peer{{1}: newPeer(identity.ID{1}), {2}: newPeer(identity.ID{2})}
	counters := new(tally.Counters)
	conn := newPacketConn(nil, counters, nil, func(id identity.ID) *peer { return peers[id] })
	defer conn.Close()
	datagram := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1+i) }
	for range 3 {
		const count = queueLength - 1 // the last is not a stranger's
		for i := range count {
			conn.deliver(ids[i%len(ids)], datagram(i))
		}
		for i := range count {
			if want := peers[ids[i%len(ids)]]; want != nil {
				buffer := make([]byte, maxDatagram)
				n, from, err := conn.ReadFrom(buffer)
				require.NoError(t, err)
				require.Same(t, want, from)
				require.Equal(t, datagram(i), buffer[:n])
			}
		}
	}
	assert.Zero(t, counters.Drops[tally.LinkQueueFull].Load())
}
