//go:build unix

package main

import "syscall"

// detached keeps a child clear of this terminal and its signals.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
