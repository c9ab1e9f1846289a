package underlay

import (
	"errors"
	"syscall"
)

func bindToDevice(socket syscall.RawConn, name string) (err error) {
	closed := socket.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), name) })
	return errors.Join(closed, err)
}
