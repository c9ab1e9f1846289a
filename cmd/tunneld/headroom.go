package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets garbage grow as large as the live heap. Ours is mostly rosters and idle
// connections, and packets allocate nothing, so past a point that room buys little.
const (
	headroom     = 16 << 20
	minGCPercent = 25
	maxGCPercent = 100
)

// limitHeadroom sets the room for garbage again after each collection, for as long
// as the program runs. It defers to GOGC.
func limitHeadroom() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { limitHeadroom() }, struct{}{})
}

func gcPercent(live uint64) int {
	return int(min(max(100*headroom/max(live, 1), minGCPercent), maxGCPercent))
}
