// Package wgshim holds what a gateway needs of wireguard-go's device, and
// wireguard-go does not offer.
package wgshim

import (
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"strings"

	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/base/tally"
)

// Logger turns a device's messages into counts and debug lines.
func Logger(counters *tally.Counters, log *slog.Logger) *device.Logger {
	return &device.Logger{
		// WireGuard tells in no other way that its own check of a source has failed.
		Verbosef: func(format string, _ ...any) {
			if strings.Contains(format, "disallowed source address") {
				counters.Drop(tally.ForgedSource, 1)
			}
		},
		// These come once per packet, and peers can cause them.
		Errorf: func(format string, args ...any) { log.Debug("wireguard", "error", fmt.Sprintf(format, args...)) },
	}
}

// ClearFinalizers lets a node run on simulated time. wireguard-go drains a dead
// peer's queues from finalizers, and touching a synctest bubble's channel from
// there is fatal. All they do is return buffers to a pool, which matters only
// on phones, where the pool is bounded.
func ClearFinalizers(peer *device.Peer) {
	if device.PreallocatedBuffersPerPool != 0 {
		return
	}
	queues := reflect.ValueOf(peer).Elem().FieldByName("queue")
	for _, name := range []string{"inbound", "outbound"} {
		runtime.SetFinalizer((*byte)(queues.FieldByName(name).UnsafePointer()), nil)
	}
}

// Backlog returns a function that counts the batches which wait for peer's keys.
func Backlog(peer *device.Peer) func() int {
	return reflect.ValueOf(peer).Elem().FieldByName("queue").FieldByName("staged").Len
}

// Sessions returns a function that reports whether wg has given out an index,
// by which a message names its keys or its handshake.
func Sessions(wg *device.Device) func(index uint32) bool {
	table := (*device.IndexTable)(reflect.ValueOf(wg).Elem().FieldByName("indexTable").Addr().UnsafePointer())
	return func(index uint32) bool { return table.Lookup(index) != device.IndexTableEntry{} }
}
