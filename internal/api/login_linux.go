package api

import (
	"fmt"
	"math"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// loginUser returns who logged in to the session of the process that opened conn. The
// kernel keeps that across sudo and su. Services have none.
func loginUser(conn net.Conn) (uid int, ok bool) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, false
	}
	var cred *unix.Ucred
	if closed := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); closed != nil || err != nil {
		return 0, false
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", cred.Pid))
	if err != nil {
		return 0, false
	}
	login, err := strconv.ParseUint(string(text), 10, 32)
	return int(login), err == nil && login != math.MaxUint32
}
