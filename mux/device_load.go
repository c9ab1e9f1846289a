package mux

import (
	"reflect"
	"sync/atomic"
)

// loadedUntil is when WireGuard will stop demanding cookies after a burst of
// handshakes, in nanoseconds of the wall clock. With that clock set back it would
// go on for as long as the step, and a cookie is of no use to a pairing, which
// gives up before WireGuard tries again. So each new pairing clears it; a burst
// that still lasts sets it anew.
func (e *engine) loadedUntil() *atomic.Int64 {
	field := reflect.ValueOf(e.wg).Elem().FieldByName("rate").FieldByName("underLoadUntil")
	return (*atomic.Int64)(field.Addr().UnsafePointer())
}
