package nonblock

import (
	"runtime"
	"sync"
)

// maxAdded allows for the interface's queues, the node's port and a server's.
const maxAdded = 12

// processors are those of the Go runtime that were added for busy Sources, each of which
// keeps one while it waits. So the rest of the program has as many as it had.
var processors struct {
	sync.Mutex
	allowed     bool
	added, idle int
}

// AllowBusy lets Sources be busy, which raises GOMAXPROCS. That is for a program to decide, not a library.
func AllowBusy() {
	processors.Lock()
	defer processors.Unlock()
	processors.allowed = true
}

// Cores returns GOMAXPROCS without what was added.
func Cores() int {
	processors.Lock()
	defer processors.Unlock()
	return runtime.GOMAXPROCS(0) - processors.added
}
