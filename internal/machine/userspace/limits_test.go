package userspace

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wired returns two stacks on one wire. The second exposes port 80, where a
// service holds every connection. What it sends is lost while mute is set.
func wired(t *testing.T, mute *atomic.Bool) (near, far *Stack, service netip.AddrPort) {
	near, far = new(Stack), new(Stack)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i, s := range []*Stack{near, far} {
		d, err := s.Open([]netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}), 24)}, 1280)
		require.NoError(t, err)
		t.Cleanup(func() { d.Close() })
	}
	for from, to := range map[*Stack]*Stack{near: far, far: near} {
		running.Go(func() {
			buffer, sizes := make([]byte, 1280), []int{0}
			for {
				if _, err := from.device.Load().Read([][]byte{buffer}, sizes, 0); err != nil {
					return
				}
				if to == far || !mute.Load() {
					_, _ = to.device.Load().Write([][]byte{buffer[:sizes[0]]}, 0)
				}
			}
		})
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			defer conn.Close()
		}
	})
	far.Expose(map[uint16]uint16{80: listener.Addr().(*net.TCPAddr).AddrPort().Port()}, nil)
	return near, far, netip.MustParseAddrPort("10.0.0.2:80")
}

func TestConnectionsAreBoundedForOneSourceAndForAll(t *testing.T) {
	near, far, service := wired(t, new(atomic.Bool))
	for range maxSourceInbound {
		_, err := near.Dial(t.Context(), service)
		require.NoError(t, err)
	}
	_, err := near.Dial(t.Context(), service)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	far.inbound.Add(maxInbound - maxSourceInbound - 1)
	last, err := far.DialExposed(t.Context(), 80)
	require.NoError(t, err)
	defer last.Close()
	_, err = far.DialExposed(t.Context(), 80)
	assert.ErrorIs(t, err, errBusy)
}

func TestHalfOpenConnectionsAreBoundedForOneSource(t *testing.T) {
	var mute atomic.Bool
	mute.Store(true)
	near, far, service := wired(t, &mute)
	ctx, cancel := context.WithCancel(t.Context())
	var dialling sync.WaitGroup
	defer dialling.Wait()
	defer cancel()
	for range 2 * maxSourceHandshakes {
		dialling.Go(func() { _, _ = near.Dial(ctx, service) })
	}
	require.Eventually(t, func() bool {
		return far.device.Load().stack.Stats().IP.PacketsReceived.Value() >= 2*maxSourceHandshakes && far.inbound.Load() >= maxSourceHandshakes
	}, time.Minute, time.Millisecond)
	assert.EqualValues(t, maxSourceHandshakes, far.inbound.Load())
}

func TestTheBacklogIsBounded(t *testing.T) {
	near, far, _ := wired(t, new(atomic.Bool))
	listener, err := far.Listen(Both, 81)
	require.NoError(t, err)
	defer listener.Close()
	dial := func() (net.Conn, error) { return near.Dial(t.Context(), netip.MustParseAddrPort("10.0.0.2:81")) }
	full := func() bool { return len(far.listeners[socket{Both, 81}].backlog) == maxBacklog }
	for range maxBacklog {
		_, err := dial()
		require.NoError(t, err)
	}
	require.Eventually(t, full, time.Minute, time.Millisecond)

	extra, err := dial()
	if err == nil { // the reset follows the handshake
		require.NoError(t, extra.SetDeadline(time.Now().Add(time.Minute)))
		_, err = extra.Read(make([]byte, 1))
	}
	assert.ErrorIs(t, err, syscall.ECONNRESET)

	_, err = listener.Accept()
	require.NoError(t, err)
	_, err = dial()
	require.NoError(t, err)
	require.Eventually(t, full, time.Minute, time.Millisecond, "Accept makes room")
}
