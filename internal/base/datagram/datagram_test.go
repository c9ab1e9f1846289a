package datagram

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type testFlow struct {
	client net.Conn
	ended  bool
}

// begin relays a flow to a service that only listens, a moment after the last.
func begin(t *testing.T, table *Table[int], party int) *testFlow {
	client, near := net.Pipe()
	far, service := net.Pipe()
	f := &testFlow{client: client}
	go func() { _, _ = io.Copy(io.Discard, service) }()
	go func() {
		assert.NoError(t, table.Relay(t.Context(), party, near, func(context.Context) (Conn, error) { return far, nil }))
		f.ended = true
	}()
	time.Sleep(time.Millisecond)
	synctest.Wait()
	return f
}

func (f *testFlow) send(t *testing.T) {
	_, err := f.client.Write([]byte("x"))
	require.NoError(t, err)
	synctest.Wait()
}

func TestASilentFlowEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := begin(t, new(Table[int]), 0)
		time.Sleep(IdleTimeout / 2)
		f.send(t)
		time.Sleep(IdleTimeout - time.Second)
		synctest.Wait()
		assert.False(t, f.ended)
		time.Sleep(time.Second)
		synctest.Wait()
		assert.True(t, f.ended)
	})
}

func TestTheQuietestFlowMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := new(Table[int])
		other, busy, quiet := begin(t, table, 1), begin(t, table, 0), begin(t, table, 0)
		for range MaxShare - 2 {
			begin(t, table, 0)
		}
		busy.send(t)
		require.False(t, quiet.ended)
		begin(t, table, 0)
		assert.Equal(t, []bool{false, false, true}, []bool{other.ended, busy.ended, quiet.ended})
		for party := range MaxFlows - MaxShare - 1 {
			begin(t, table, 2+party)
		}
		require.False(t, other.ended)
		begin(t, table, -1)
		assert.Equal(t, []bool{true, false}, []bool{other.ended, busy.ended})
	})
}

// watched notes whether a Read, and so a buffer, is outstanding.
type watched struct {
	*sorted
	reading atomic.Bool
}

func (w *watched) Read(b []byte) (int, error) {
	w.reading.Store(true)
	defer w.reading.Store(false)
	return w.sorted.Read(b)
}

func TestASilentFlowHoldsNoBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far, service := net.Pipe()
		near := new(watched)
		sorter := Sorter[int]{Serve: func(_ int, c Conn) {
			near.sorted = c.(*sorted)
			_ = new(Table[int]).Relay(t.Context(), 0, near, func(context.Context) (Conn, error) { return far, nil })
		}}
		for _, size := range []int{1, MaxSize} {
			sorter.Deliver(0, make([]byte, size))
			n, err := service.Read(make([]byte, MaxSize))
			require.NoError(t, err)
			assert.Equal(t, size, n)
			synctest.Wait()
			assert.False(t, near.reading.Load())
		}
	})
}

func TestWaitingDatagramsAreBounded(t *testing.T) {
	conns := make(chan Conn, 1)
	sorter := Sorter[string]{Serve: func(_ string, c Conn) { conns <- c }}
	for size, want := range map[int]int{0: maxWaiting, 32 << 10: maxWaitingBytes / (32 << 10)} {
		for range want + 5 {
			sorter.Deliver("key", make([]byte, size))
		}
		c, read := <-conns, 0
		c.Close()
		for _, err := c.Read(nil); err == nil; _, err = c.Read(nil) {
			read++
		}
		assert.Equal(t, want, read)
	}
}

func FuzzFramed(f *testing.F) {
	f.Add([]byte("longer than the buffer"), uint8(4))
	f.Add([]byte{}, uint8(4))
	f.Fuzz(func(t *testing.T, first []byte, room uint8) {
		first = first[:min(len(first), MaxSize)]
		a, b := net.Pipe()
		defer b.Close()
		go func() {
			_, _ = Framed{a}.Write(first)
			_, _ = Framed{a}.Write([]byte("next"))
		}()
		for _, want := range [][]byte{first, []byte("next")} {
			buffer := make([]byte, room)
			n, err := Framed{b}.Read(buffer)
			require.NoError(t, err)
			assert.Equal(t, string(want[:min(len(want), len(buffer))]), string(buffer[:n]))
		}
	})
}
