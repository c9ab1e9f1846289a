//go:build !linux

package underlay

import (
	"errors"
	"syscall"
)

// Only Linux has an interface to bind to.
func bindToDevice(syscall.RawConn, string) error { return errors.ErrUnsupported }
