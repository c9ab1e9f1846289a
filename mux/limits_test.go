package mux

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/offload"
	"tunneld/internal/wire/pb"
)

func numbered(n int) identity.ID { return identity.ID{byte(n), byte(n >> 8)} }

func TestHandshakesAreBounded(t *testing.T) {
	eitherWay(t, func(t *testing.T, _ *testNet, a, b *Mux) {
		halfOpen, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		begin := func(from int) (begun int) {
			for range maxPeerHandshakes + 1 {
				if _, err := b.beginHandshake(halfOpen, &quic.ClientInfo{RemoteAddr: b.sender(numbered(from))}); err == nil {
					begun++
				}
			}
			return begun
		}
		assert.Equal(t, maxPeerHandshakes, begin(0))
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
		for from := 1; from < maxHandshakes/maxPeerHandshakes; from++ {
			require.Equal(t, maxPeerHandshakes, begin(from))
		}
		assert.Zero(t, begin(maxHandshakes))
		giveUp()
		synctest.Wait()
		assert.Zero(t, b.handshakes)
	})
}

func TestPeersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		for n := range maxPeers {
			a.sender(numbered(n)).handshakes++
		}
		_, err := a.Open(t.Context(), b.self, echoHeader)
		assert.ErrorIs(t, err, errTooManyPeers)
		a.sender(numbered(0)).handshakes--
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
		assert.Len(t, a.peers, maxPeers)
	})
}

func TestAPeerCannotPileUpConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		low, high := newTestNet(t).pair()
		defer NewConnectionManager(high, func(identity.ID, Connection) {}).Close()
		var streams []*Stream
		for range 10 {
			streams = append(streams, mustOpen(t, low, high, connectionHeader))
		}
		time.Sleep(time.Second)
		for i, s := range streams {
			_, err := s.Write([]byte{0})
			assert.Equal(t, i >= len(streams)-2, err == nil, "stream %d", i)
		}
	})
}

func TestDatagramsWaitingForQUICAreBounded(t *testing.T) {
	counters := new(tally.Counters)
	conn := newPacketConn(nil, counters, nil, nil)
	defer conn.Close()
	for range queueLength + 3 {
		conn.deliver(identity.ID{}, []byte{0x40})
	}
	assert.EqualValues(t, 3, counters.Drops[tally.LinkQueueFull].Load())
}

func TestAnOversizedHeaderIsRefused(t *testing.T) {
	frame := marshalFrame(&pb.StreamHeader{Method: string(make([]byte, maxFrame))})
	assert.True(t, hasCode(readFrame(bytes.NewReader(frame), new(pb.StreamHeader)), CodeProtocol))
}

// FuzzLink gives a peer's notice and stream header to a link that is in use.
func FuzzLink(f *testing.F) {
	f.Add(marshalFrame(&pb.LinkNotice{Chosen: true}), marshalFrame(&pb.StreamHeader{Kind: uint32(Duplex), Method: "echo", Version: 9}))
	f.Add([]byte{0xff}, marshalFrame(&pb.StreamHeader{Method: "\x1b"}))
	f.Fuzz(func(t *testing.T, notice, header []byte) {
		synctest.Test(t, func(t *testing.T) {
			a, b := newTestNet(t).pair()
			serveEcho(b)
			s := mustOpen(t, a, b, echoHeader)
			one, err := s.link.conn.OpenUniStream()
			require.NoError(t, err)
			both, err := s.link.conn.OpenStream()
			require.NoError(t, err)
			_ = one.TryWriteAll(notice) // too much is as good as none
			_ = both.TryWriteAll(header)
			time.Sleep(testRTT)
			assertEchoes(t, s)
		})
	})
}

func TestTheInboxIsBounded(t *testing.T) {
	const size = 32 << 10
	assert.Len(t, new(inbox).put(origin{}, slices.Repeat([][]byte{make([]byte, size)}, maxInboxBytes/size+1)), 1)
	assert.Len(t, new(inbox).put(origin{}, make([][]byte, maxInboxDatagrams+3)), 3)
}

func TestHeldPacketsAreBoundedInBytes(t *testing.T) {
	tunnel := &Tunnel{counters: new(tally.Counters), heldBytes: maxHeldBytes}
	tunnel.hold(identity.ID{}, 0, &offload.Frame{Packet: []byte{0x45}})
	assert.EqualValues(t, 1, tunnel.counters.Drops[tally.HoldFull].Load())
}

func TestAnUnreadStreamTakesOneWindow(t *testing.T) {
	eitherWay(t, func(t *testing.T, _ *testNet, a, b *Mux) {
		b.Handle(echoHeader, func(s *Stream) { <-s.Context().Done() })
		s := mustOpen(t, a, b, echoHeader)
		require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Minute)))
		n, err := s.Write(make([]byte, maxStreamWindow))
		assert.Error(t, err)
		assert.InDelta(t, firstStreamWindow, n, 2*packetSize)
	})
}
