package nonblock

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Source is busy after busyAfter reads in a row, each within busyGap of the one
// before. It is so until it has had nothing to read for that long.
const (
	busyAfter = 16
	busyGap   = time.Millisecond
)

// A Source reads a descriptor that is kept out of the Go runtime's poller.
//
// That poller wakes a thread whenever a descriptor gets data or room, even if nobody
// waits for either, and under load those wake-ups are the largest cost that is neither
// cipher nor copying. So a quiet Source waits on an epoll instance that reports only
// data, and a busy one in a system call of its own.
type Source struct {
	fd      int
	read    func(Mode, int) unix.Errno
	watcher *os.File // the epoll instance, which is in the runtime's poller
	raw     syscall.RawConn

	try    func(uintptr) bool // attempt, bound once so that Read does not allocate
	wait   bool
	errno  unix.Errno
	streak int // reads in a row
	last   time.Time
	busy   bool
}

// NewSource takes over fd, even if it fails. read makes one system call on it.
func NewSource(fd int, read func(mode Mode, fd int) unix.Errno) (*Source, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	s := &Source{fd: fd, read: read}
	err = errors.Join(unix.SetNonblock(fd, true), unix.SetNonblock(epoll, true), s.watch(uintptr(epoll), unix.EPOLL_CTL_ADD))
	s.watcher, s.try = os.NewFile(uintptr(epoll), "epoll"), s.attempt
	s.raw, _ = s.watcher.SyscallConn() // fails only for a nil file
	// Only a file that the poller has taken can have a deadline.
	if err = errors.Join(err, s.watcher.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Source) watch(epoll uintptr, change int) error {
	return unix.EpollCtl(int(epoll), change, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// Read calls read and returns its result, or else [os.ErrClosed]. With wait, it calls read until
// that is not EAGAIN. One goroutine reads at a time.
func (s *Source) Read(wait bool) (unix.Errno, error) {
	s.wait = wait
	if s.raw.Read(s.try) != nil {
		return 0, os.ErrClosed
	}
	return s.errno, nil
}

func (s *Source) attempt(epoll uintptr) (done bool) {
	for {
		if s.errno = s.read(Mode(s.streak < busyAfter), s.fd); s.errno == 0 && !s.busy {
			s.count(epoll)
		}
		switch {
		case s.errno != unix.EAGAIN || !s.wait:
			return true
		case !s.busy:
			s.streak = min(s.streak, busyAfter-1)
			return false
		case s.await():
		case s.watch(epoll, unix.EPOLL_CTL_ADD) == nil:
			s.rest()
		default: // the kernel is out of memory, and the caller will try again
			s.errno = unix.ENOMEM
			return true
		}
	}
}

// count notes a read, which may make s busy.
func (s *Source) count(epoll uintptr) {
	now := time.Now()
	if now.Sub(s.last) > busyGap {
		s.streak = 0
	}
	s.last, s.streak = now, min(s.streak+1, busyAfter)
	if s.busy = s.streak == busyAfter && takeProcessor(); s.busy {
		_ = s.watch(epoll, unix.EPOLL_CTL_DEL) // cannot fail, since it was added
		// This thread may be the one that waited in the poller. Yielding wakes another to take its place.
		runtime.Gosched()
	}
}

func takeProcessor() bool {
	processors.Lock()
	defer processors.Unlock()
	switch {
	case processors.idle > 0:
		processors.idle--
	case processors.allowed && processors.added < maxAdded:
		processors.added++
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	default:
		return false
	}
	return true
}

func (s *Source) rest() {
	processors.Lock()
	defer processors.Unlock()
	processors.idle++
	s.busy, s.streak = false, 0
}

// await reports whether there may be data within busyGap. The runtime's signals end it early.
func (s *Source) await() bool {
	ready, timeout := unix.PollFd{Fd: int32(s.fd), Events: unix.POLLIN}, unix.NsecToTimespec(int64(busyGap))
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&ready)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return n != 0
}

// Close waits for a Read to end, and closes the descriptor.
func (s *Source) Close() error {
	if err := s.watcher.Close(); err != nil {
		return err
	}
	if s.busy {
		s.rest()
	}
	return unix.Close(s.fd)
}
