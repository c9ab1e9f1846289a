package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 200, "how many seeds to run")
	datagrams = flag.Bool("datagrams", false, "put every datagram in the timeline")
)

// rounds is how often a seed breaks its world and heals it.
const rounds = 2

// A tally counts what has happened, by name.
type tally map[string]int

func TestSeeds(t *testing.T) {
	economize(t)
	total := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed)
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, seed, total)
				for i := 0; i < rounds && !t.Failed(); i++ {
					w.misbehave()
					w.heal()
					w.requireRecovery()
				}
			})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[name], name)
	}
}

// economize makes seeds cheap. One thread also makes a replay closer to the run.
func economize(t *testing.T) {
	threads, percent, limit := runtime.GOMAXPROCS(1), debug.SetGCPercent(-1), debug.SetMemoryLimit(512<<20)
	t.Cleanup(func() {
		runtime.GOMAXPROCS(threads)
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	})
	if dir, err := os.MkdirTemp("/dev/shm", "sim"); err == nil { // where fsync is free
		t.Cleanup(func() { os.RemoveAll(dir) })
		t.Setenv("TMPDIR", dir)
	}
}
