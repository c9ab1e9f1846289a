package dns

import (
	"errors"
	"syscall"
)

// sharePort lets a socket bind one address of a port on which a server such as
// dnsmasq has bound them all.
func sharePort(_, _ string, conn syscall.RawConn) error {
	var err error
	closed := conn.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	})
	return errors.Join(closed, err)
}
