//go:build !linux

package daemon

import "runtime/debug"

// trim gives back the memory that only starting needed.
func trim() { debug.FreeOSMemory() }
