//go:build !linux

package websock

import "net"

func limitUnsent(net.Conn) {}
