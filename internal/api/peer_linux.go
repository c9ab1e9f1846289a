package api

import (
	"net"

	"golang.org/x/sys/unix"
)

// Everyone may connect, because the kernel says who did.
const socketMode = 0o666

// peerUser returns the user that opened conn, which is a Unix socket.
func peerUser(conn net.Conn) (int, error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	if closed := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); closed != nil {
		return 0, closed
	}
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
