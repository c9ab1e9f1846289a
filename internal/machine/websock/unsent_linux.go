package websock

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxUnsent keeps the backlog in our queue, which is fair, and out of the kernel's.
const maxUnsent = 64 << 10

// limitUnsent asks the kernel to hold little more than what is in flight. A
// socket works without that, so errors are ignored.
func limitUnsent(conn net.Conn) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
		})
	}
}
