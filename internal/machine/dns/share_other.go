//go:build !linux

package dns

import "syscall"

func sharePort(string, string, syscall.RawConn) error { return nil }
