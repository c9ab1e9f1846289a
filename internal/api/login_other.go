//go:build !linux

package api

import "net"

func loginUser(net.Conn) (uid int, ok bool) { return 0, false }
