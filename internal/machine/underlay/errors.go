package underlay

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// A PortInUseError is what Listen and ListenTCP return for a port that is taken.
// Only the caller knows whether another port would do, and adds that advice.
type PortInUseError struct {
	Protocol string // UDP or TCP
	Port     uint16
}

func (e *PortInUseError) Error() string {
	return fmt.Sprintf("%s port %d is already in use; stop the program that has it", e.Protocol, e.Port)
}

func (e *PortInUseError) Unwrap() error { return syscall.EADDRINUSE }

// What Windows reports in place of EADDRINUSE.
const (
	wsaeacces     = syscall.Errno(10013) // the port is reserved, or held exclusively
	wsaeaddrinuse = syscall.Errno(10048)
)

// PortIsTaken reports whether listening failed because someone else has the port.
func PortIsTaken(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, wsaeaddrinuse) || errors.Is(err, wsaeacces)
}

func listenError(protocol string, port uint16, err error) error {
	switch {
	case PortIsTaken(err):
		return &PortInUseError{protocol, port}
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("cannot listen on %s port %d (%w); run as root, or choose a port above 1023", protocol, port, err)
	}
	return fmt.Errorf("cannot listen on %s port %d: %w", protocol, port, err)
}
