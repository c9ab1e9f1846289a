package underlay

import (
	"fmt"
	"syscall"
)

// A PortInUseError is what Listen and ListenTCP return for a port that is taken.
type PortInUseError struct {
	Protocol string // UDP or TCP
	Port     uint16
}

func (e *PortInUseError) Error() string {
	return fmt.Sprintf("%s port %d is already in use; stop the program that has it, or choose another port", e.Protocol, e.Port)
}

func (e *PortInUseError) Unwrap() error { return syscall.EADDRINUSE }
