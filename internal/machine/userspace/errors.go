package userspace

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// errnos goes by text, which is all that gonet keeps of gVisor's errors.
var errnos = map[string]syscall.Errno{
	new(tcpip.ErrConnectionRefused).String():  syscall.ECONNREFUSED,
	new(tcpip.ErrConnectionReset).String():    syscall.ECONNRESET,
	new(tcpip.ErrConnectionAborted).String():  syscall.ECONNABORTED,
	new(tcpip.ErrClosedForSend).String():      syscall.EPIPE,
	new(tcpip.ErrNetworkUnreachable).String(): syscall.ENETUNREACH,
	new(tcpip.ErrHostUnreachable).String():    syscall.EHOSTUNREACH,
	new(tcpip.ErrHostDown).String():           syscall.EHOSTUNREACH,
	new(tcpip.ErrPortInUse).String():          syscall.EADDRINUSE,
	new(tcpip.ErrMessageTooLong).String():     syscall.EMSGSIZE,
	new(tcpip.ErrTimeout).String():            syscall.ETIMEDOUT,
}

func translate(failure tcpip.Error) error { return errorOf(failure.String()) }

func errorOf(text string) error {
	if errno, ok := errnos[text]; ok {
		return errno
	}
	return errors.New(text)
}

// ends is what a socket must remember after gVisor has forgotten it.
type ends struct {
	device        *device
	local, remote net.Addr
	closed        atomic.Bool
}

// explain turns an error of gonet's into the one that package net would give.
func (e *ends) explain(op string, err error) error {
	if err == nil {
		return nil
	}
	switch failed, ok := errors.AsType[*net.OpError](err); {
	case e.closed.Load() || e.device.ctx.Err() != nil:
		err = net.ErrClosed
	case !ok:
		return err
	case failed.Timeout():
		err = os.ErrDeadlineExceeded
	default:
		err = errorOf(failed.Err.Error())
	}
	return &net.OpError{Op: op, Net: e.local.Network(), Source: e.local, Addr: e.remote, Err: err}
}
