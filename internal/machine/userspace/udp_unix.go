//go:build unix

package userspace

import (
	"cmp"
	"errors"
	"syscall"
)

// Wait makes s a [datagram.Waiter].
func (s udpSocket) Wait() error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	var peekErr error
	err = raw.Read(func(fd uintptr) bool {
		_, _, peekErr = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(peekErr, syscall.EAGAIN)
	})
	return cmp.Or(err, peekErr)
}
