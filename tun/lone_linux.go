package tun

import (
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
)

// A loneWriter writes a train, or a packet that has no others to be coalesced with.
type loneWriter struct {
	mu    sync.Mutex
	frame []byte
	errno unix.Errno
	try   func(fd uintptr) bool // attempt, bound once so that write does not allocate
}

// write takes a finished packet, after room for its header h.
func (w *loneWriter) write(device syscall.RawConn, h vnetHeader, frame []byte) (int, error) {
	h.put(frame)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.frame = frame
	switch err := device.Write(w.try); {
	case err != nil || w.errno == unix.EBADFD:
		return 0, os.ErrClosed
	case w.errno != 0:
		return 0, w.errno
	}
	return len(frame), nil
}

func (w *loneWriter) attempt(fd uintptr) (done bool) {
	size := len(w.frame)
	_, w.errno = nonblock.ForSize(size).Call(unix.SYS_WRITE, int(fd), unsafe.Pointer(&w.frame[0]), size)
	return w.errno != unix.EAGAIN
}
