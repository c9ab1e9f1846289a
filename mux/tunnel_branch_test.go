package mux

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// A testBranch has a number of copies of one packet to send, and may take all.
type testBranch struct {
	packet      []byte
	left, taken atomic.Int32
	takes       bool
}

func (b *testBranch) Take([]byte, bool) bool { return b.takes && b.taken.Add(1) > 0 }

func (b *testBranch) Read(bufs [][]byte, sizes []int, offset int) int {
	if b.left.Load() == 0 {
		return 0
	}
	b.left.Add(-1)
	sizes[0] = copy(bufs[0][offset:], b.packet)
	return 1
}

func TestABranchSendsToPeersAndTakesFromBothSides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		sender := &testBranch{packet: numberedPacket(a.addr, b.addr, 1)}
		sender.left.Store(1)
		a.SetBranch(sender)
		b.expect(1, time.Second)

		taker := &testBranch{takes: true}
		b.SetBranch(taker)
		synctest.Wait()
		a.emit(2)
		b.emit(3)
		a.expectNothing()
		b.expectNothing()
		assert.EqualValues(t, 2, taker.taken.Load())

		b.SetBranch(nil)
		a.emit(4)
		b.expect(4, time.Second)
	})
}

func TestABusyBranchLeavesTheDeviceATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		warm(a, b)
		busy := &testBranch{packet: []byte("for nobody")}
		busy.left.Store(1 << 30)
		a.SetBranch(busy)
		sent := make(chan int32)
		a.divert.Store(new(func(d []byte) bool {
			if isSealed(d) {
				sent <- busy.left.Load()
			}
			return false
		}))
		a.emit(2)
		assert.Positive(t, <-sent)
		a.SetBranch(nil)
		b.expect(2, time.Second)
	})
}
