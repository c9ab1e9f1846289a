//go:build linux || darwin

package api

import "net"

// Everyone may connect, because the kernel says who did.
const socketMode = 0o666

// peerUser returns the user that opened conn, which is a Unix socket.
func peerUser(conn net.Conn) (uid int, err error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(fd uintptr) { uid, err = socketUser(int(fd)) }); closed != nil {
		return 0, closed
	}
	return uid, err
}
