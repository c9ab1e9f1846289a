//go:build linux

package main

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"tunneld/internal/testing/lab"
)

const metricsAt = "127.0.0.1:9107"

// A sample has a figure for each of the resources.
type sample [len(resources)]int

// The slack of each is what timers and the collector may hold for a while.
var resources = [...]struct {
	unit  string
	slack int
}{{"MB", 16}, {"goroutines", 8}, {"fds", 2}}

func (s sample) String() string {
	return fmt.Sprintf("%3d MB %3d goroutines %2d fds", s[0], s[1], s[2])
}

// A watch follows one process that stays up.
type watch struct {
	host    *lab.Host
	process *lab.Process
	samples []sample
}

func (w *watch) measure(t lab.T) sample {
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", w.process.PID()))
	must(t, err)
	s := sample{w.process.Usage().Resident >> 20, w.goroutines(t), len(descriptors)}
	w.samples = append(w.samples, s)
	return s
}

func (w *watch) goroutines(t lab.T) (count int) {
	conn, err := w.host.Dial(netip.MustParseAddrPort(metricsAt))
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	page, err := io.ReadAll(conn)
	must(t, err)
	_, rest, _ := strings.Cut(string(page), "\ntunneld_goroutines ")
	_, err = fmt.Sscan(rest, &count)
	must(t, err)
	return count
}

// growth compares the lowest figures of the last two thirds of the run. A burst
// raises only peaks, and a leak raises the floor.
func (w *watch) growth() (grown []string) {
	third := len(w.samples) / 3
	for i, resource := range resources {
		floor := func(samples []sample) int {
			return slices.MinFunc(samples, func(a, b sample) int { return a[i] - b[i] })[i]
		}
		if before, after := floor(w.samples[third:2*third]), floor(w.samples[2*third:]); after > before+resource.slack {
			grown = append(grown, fmt.Sprintf("%s grew from %d to %d %s", w.host.Name, before, after, resource.unit))
		}
	}
	return grown
}
