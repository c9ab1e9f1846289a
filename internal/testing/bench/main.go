//go:build linux

// Bench measures tunneld in a lab. Its arguments name the sections to run; with
// none it runs them all.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"tunneld/internal/testing/lab"
)

// A section is one table of results, and has a file of its own.
type section struct {
	name, about string
	run         func(lab.T, settings)
}

var sections = []section{
	{"throughput", "speed, delay and memory, beside stock wireguard-go at the same MTU: on a wire-like link, on a veth, and on the wire without AES", throughput},
	{"flows", "throughput with the flow log on at both ends, beside that with it off", flowLog},
	{"losses", "one TCP flow and its retransmissions over lossy links, and bottlenecks with short queues; three rounds at most", losses},
	{"first", "until the first packet reaches a peer 100 ms away, with a direct path proven but no link and no keys", firstPacket},
	{"streams", "1 GiB across a restart of the sender; then 256 MiB by forward and send, beside TCP over the interface", streams},
	{"idle", "a daemon's first minute with nothing to do", idle},
	{"matrix", "from starting the daemon to traffic, once for each pair of NATs, 40 ms apart", matrix},
	{"mesh", "members behind NATs, 40 ms apart, that all begin to talk to each other at once; until all are direct, or two minutes", mesh},
	{"silences", "the longest gap in pings 20 ms apart across a fault, between two homes 40 ms apart", silences},
	{"scale", "one server and one daemon in a session of simulated members; only removals are repeated", scale},
	{"admins", "a removal among five admins and the simulated members", severalAdmins},
	{"share", "how a fifth of the simulated members are divided among eight servers, with all up and with one down", serverShares},
}

type settings struct {
	rounds   int
	duration time.Duration
	members  int
	match    regexp.Regexp
}

func main() {
	var s settings
	flag.IntVar(&s.rounds, "rounds", 5, "how often to measure; tables show the median")
	flag.DurationVar(&s.duration, "time", 4*time.Second, "the length of each load, in whole seconds")
	flag.IntVar(&s.members, "members", 10_000, "the size of the larger session in the scale section, and of that in admins")
	flag.TextVar(&s.match, "match", regexp.MustCompile(""), "in throughput, losses, streams, mesh and scale, run only the rows that this `regexp` matches, such as 'wire|cubic 10ms' or '^30000 members'")
	flag.Usage = usage
	flag.Parse()
	if s.rounds < 1 || s.duration < time.Second {
		refuse("measure for at least one round of one second")
	}
	if s.members < minMembers || s.members > maxMembers {
		refuse(fmt.Sprintf("simulate from %d to %d members", minMembers, maxMembers))
	}
	chosen := choose(flag.Args())

	lab.Program(func(t lab.T) {
		fmt.Printf("%d CPUs, %s, %s; medians of %d rounds\n", runtime.NumCPU(), runtime.GOARCH, runtime.Version(), s.rounds)
		for _, section := range chosen {
			fmt.Printf("\n%s: %s\n\n", section.name, section.about)
			section.run(t, s)
		}
	})
}

func choose(names []string) (chosen []section) {
	if len(names) == 0 {
		return sections
	}
	for _, name := range names {
		i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if i < 0 {
			refuse(fmt.Sprintf("there is no section %q", name))
		}
		chosen = append(chosen, sections[i])
	}
	return chosen
}

func refuse(reason string) {
	fmt.Fprintln(os.Stderr, "bench:", reason)
	usage()
	os.Exit(2)
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: bench [flags] [section...]")
	flag.PrintDefaults()
	for _, s := range sections {
		fmt.Fprintf(os.Stderr, "  %-12s%s\n", s.name, s.about)
	}
}
