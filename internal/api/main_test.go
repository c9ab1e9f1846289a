package api

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		// net/http lingers for half a second on a connection whose request it refused.
		goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"),
		// On Windows one goroutine serves every pipe, for the life of the process.
		goleak.IgnoreAnyFunction("golang.zx2c4.com/wireguard/ipc/namedpipe.ioCompletionProcessor"))
}
