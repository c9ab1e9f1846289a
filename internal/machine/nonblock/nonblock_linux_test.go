package nonblock

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyLonePacketsMoveByRawCalls(t *testing.T) {
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])

	var streak Streak
	for _, size := range []int{1, 4000, 1} {
		sent := make([]byte, size)
		n, errno := ForSize(size).Call(unix.SYS_WRITE, pipe[1], unsafe.Pointer(&sent[0]), size)
		require.Zero(t, errno)
		require.Equal(t, size, n)
		assert.Equal(t, size == 1, ForSize(size) == raw)

		modes := map[Mode]int{}
		for errno == 0 {
			mode := streak.Mode()
			modes[mode]++
			_, errno = mode.Call(unix.SYS_READ, pipe[0], unsafe.Pointer(new(byte)), 1)
			streak.Note(errno)
		}
		assert.Equal(t, unix.EAGAIN, errno)
		assert.Equal(t, 2, modes[raw])
		assert.Equal(t, size-1, modes[Ordinary])
	}
}
