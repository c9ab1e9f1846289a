//go:build !linux && !darwin

package api

import (
	"net"
	"os"
)

// Only owners may connect, so whoever did is one.
const socketMode = 0o600

func peerUser(net.Conn) (int, error) { return os.Geteuid(), nil }
