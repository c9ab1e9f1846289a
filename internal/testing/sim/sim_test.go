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

var smallModes = []mode{embedded, outside, outside, direct}

// A tally counts what has happened, by name.
type tally map[string]int

func TestSeeds(t *testing.T) {
	economize(t)
	total := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		runSeed(t, seed, total, smallModes...)
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[name], name)
	}
}

// TestSeedsOfLargeSessions runs a twentieth as many.
func TestSeedsOfLargeSessions(t *testing.T) {
	economize(t)
	for seed := *firstSeed; seed < *firstSeed+max(*seedCount/20, 1); seed++ {
		runSeed(t, seed, tally{}, large)
	}
}

// TestSeedsThatFoundFaults replays seeds beyond those that TestSeeds runs by default.
func TestSeedsThatFoundFaults(t *testing.T) {
	economize(t)
	for _, seed := range []uint64{
		1463, 1813, 2458, // a forgotten node's old policy keeps it from sending
		2796,      // introductions during a partition use up the addresses that a peer may name
		861, 2642, // a stream takes the binding just as it is closed for UDP
		1458, // the server backs off from an idle node that lost an update
		2336, // an echo comes, but the acknowledgement before it is lost
		3688, // both ends of a link with only its Connection have full congestion windows
		339,  // a dial backs off during loss that its path outlives
		3321, // with no server, two members behind one NAT want the same outside port
	} {
		runSeed(t, seed, tally{}, smallModes...)
	}
}

func runSeed(t *testing.T, seed uint64, total tally, modes ...mode) {
	t.Run(fmt.Sprint(seed), func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed)
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, total, modes...)
			for i := 0; i < rounds && !t.Failed(); i++ {
				w.misbehave()
				w.heal()
				w.requireRecovery()
			}
		})
	})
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
