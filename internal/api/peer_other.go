//go:build !linux && !darwin

package api

import (
	"net"
	"os"
)

// The socket's mode, or on Windows an access list, lets only the daemon's own
// user connect.
const socketMode = 0o600

func peerUser(net.Conn) (int, error) { return os.Geteuid(), nil }
