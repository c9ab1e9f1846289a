package nonblock

import (
	"os"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A pipe is a Source that is read a byte at a time.
type pipe struct {
	*Source
	t     *testing.T
	w     int
	modes map[Mode]int
	empty chan struct{} // has a value after a read that found nothing, by a quiet Source
}

func newPipe(t *testing.T) *pipe {
	var fds [2]int
	require.NoError(t, unix.Pipe2(fds[:], unix.O_CLOEXEC))
	p := &pipe{t: t, w: fds[1], modes: map[Mode]int{}, empty: make(chan struct{}, 1)}
	var err error
	p.Source, err = NewSource(fds[0], func(mode Mode, fd int) unix.Errno {
		_, errno := mode.Call(unix.SYS_READ, fd, unsafe.Pointer(new(byte)), 1)
		if p.modes[mode]++; errno == unix.EAGAIN && !p.busy && p.wait && len(p.empty) == 0 {
			p.empty <- struct{}{}
		}
		return errno
	})
	require.NoError(t, err)
	t.Cleanup(func() { p.Close(); unix.Close(p.w) })
	return p
}

func (p *pipe) write(size int) {
	n, errno := ForSize(size).Call(unix.SYS_WRITE, p.w, unsafe.Pointer(&make([]byte, size)[0]), size)
	assert.Zero(p.t, errno)
	assert.Equal(p.t, size, n)
}

func (p *pipe) pass(size int) {
	p.write(size)
	for range size {
		errno, err := p.Read(false)
		require.NoError(p.t, err)
		require.Zero(p.t, errno)
	}
}

func allowBusy(t *testing.T) {
	AllowBusy()
	t.Cleanup(func() {
		runtime.GOMAXPROCS(Cores())
		processors.allowed, processors.added, processors.idle = false, 0, 0
	})
}

func TestOnlyLonePacketsMoveByRawCalls(t *testing.T) {
	assert.Equal(t, raw, ForSize(1))
	assert.Equal(t, Ordinary, ForSize(4000))
	p, cores := newPipe(t), runtime.GOMAXPROCS(0)
	p.pass(1)
	assert.Equal(t, map[Mode]int{raw: 1}, p.modes)
	p.pass(4000)
	assert.Greater(t, p.modes[Ordinary], p.modes[raw])
	assert.False(t, p.busy)
	assert.Equal(t, cores, runtime.GOMAXPROCS(0))
}

func TestABusySourceHasAProcessorOfItsOwnUntilItRests(t *testing.T) {
	allowBusy(t)
	p, cores := newPipe(t), runtime.GOMAXPROCS(0)
	for range 3 {
		p.pass(4000)
		require.True(t, p.busy)
		assert.Equal(t, cores+1, runtime.GOMAXPROCS(0))
		assert.Equal(t, cores, Cores())
		go func() {
			<-p.empty
			p.write(1)
		}()
		errno, err := p.Read(true)
		require.NoError(t, err)
		require.Zero(t, errno)
		assert.False(t, p.busy)
		select {
		case <-p.empty:
		default:
		}
	}
}

func TestCloseEndsAReadAndFreesTheProcessor(t *testing.T) {
	allowBusy(t)
	for _, size := range []int{1, 4000} {
		p := newPipe(t)
		p.pass(size)
		ended := make(chan error)
		go func() {
			_, err := p.Read(true)
			ended <- err
		}()
		require.NoError(t, p.Close())
		select {
		case err := <-ended:
			assert.ErrorIs(t, err, os.ErrClosed)
		case <-time.After(time.Minute):
			require.Fail(t, "the read goes on")
		}
		assert.Equal(t, processors.added, processors.idle)
	}
}
