package main

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// detached keeps a child clear of this console and its signals.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}
