package nonblock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// loneSize is the most that a write of one packet is expected to carry.
const loneSize = 1500

// A Mode is how a system call is made.
type Mode bool

const (
	// Ordinary calls are made as package unix makes them.
	Ordinary Mode = false
	raw      Mode = true
)

// ForSize returns the mode for moving so many bytes, once.
func ForSize(size int) Mode { return size <= loneSize }

// Call makes a system call that has the shape of read or sendmsg.
func (m Mode) Call(trap uintptr, fd int, data unsafe.Pointer, last int) (int, unix.Errno) {
	if m == raw {
		n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(data), uintptr(last))
		return int(n), errno
	}
	n, _, errno := unix.Syscall(trap, uintptr(fd), uintptr(data), uintptr(last))
	return int(n), errno
}
