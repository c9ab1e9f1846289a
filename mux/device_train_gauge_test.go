package mux

import (
	"encoding/binary"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const gaugedTrain = 60_000

// A gaugedFlow shows a gauge the segments of one TCP connection.
type gaugedFlow struct {
	*trainGauge
	packet []byte
	start  int // of the TCP header
	next   uint32
}

func newGaugedFlow(g *trainGauge, v6 bool, port uint16) *gaugedFlow {
	f := &gaugedFlow{trainGauge: g, packet: make([]byte, 1<<16), start: 20, next: 1<<32 - 5*gaugedTrain}
	f.packet[0], f.packet[9] = 0x45, 6
	if v6 {
		f.packet[0], f.packet[6], f.start = 0x60, 6, 40
	}
	binary.BigEndian.PutUint16(f.packet[f.start:], port)
	f.packet[f.start+12] = 5 << 4
	return f
}

func (f *gaugedFlow) send(seq uint32, size int) {
	binary.BigEndian.PutUint32(f.packet[f.start+4:], seq)
	f.note(f.packet[:f.start+20+size])
}

// run sends trains while it may, resends one in every so many as ordinary
// packets, and returns how many it sent.
func (f *gaugedFlow) run(trains, every int) (sent int) {
	for sent < trains && f.fit() {
		f.send(f.next, gaugedTrain)
		if sent++; sent%every == 0 {
			for at := uint32(0); at < gaugedTrain; at += 1200 {
				f.send(f.next+at, 1200)
			}
		}
		f.next += gaugedTrain
	}
	return sent
}

func TestTrainsRestWhereManyAreLost(t *testing.T) {
	for _, v6 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newGaugedFlow(new(trainGauge), v6, 40_000)
			restsFor := func(d time.Duration) {
				t.Helper()
				time.Sleep(d - time.Millisecond)
				require.False(t, f.fit())
				time.Sleep(time.Millisecond)
				require.True(t, f.fit())
			}
			for _, seconds := range []int{1, 2, 4, 8, 16, 16} {
				assert.LessOrEqual(t, f.run(1000, 3), 12)
				restsFor(time.Duration(seconds) * time.Second)
			}
			assert.Equal(t, 2000, f.run(2000, 20), "rare losses are borne")
			assert.Equal(t, 50, f.run(50, 1), "and then so is a burst")
			time.Sleep(maxTrainRest + time.Second)
			assert.Equal(t, 3, f.run(1000, 1), "but not on old credit")
			restsFor(time.Second)
		})
	}
}

func TestOneFlowIsNoResendOfAnother(t *testing.T) {
	var g trainGauge
	for port := range uint16(100) {
		require.Equal(t, 10, newGaugedFlow(&g, false, 40_000+port).run(10, 1000))
	}
}

func TestAResentTrainStopsTrainsToThatPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		a.emit(1)
		b.expect(1, time.Second)
		a.peer(b.key.ID()).trains.Store(true)
		train := newGaugedFlow(nil, false, 40_000).packet[:gaugedTrain]
		copy(train[16:], b.addr.AsSlice())
		require.True(t, a.device.goesWhole(train))
		for range 4 {
			a.dev.in <- train
		}
		synctest.Wait()
		assert.False(t, a.device.goesWhole(train))
	})
}
