//go:build linux

package lab

import (
	"os"
	"time"
)

const (
	// Patience is how long a lab waits for something that should happen. It is
	// generous because it only bounds a failure; benchmarks measure speed.
	Patience = 45 * time.Second

	pollEvery = 20 * time.Millisecond
)

// Options shape a lab. The zero value is an IPv4 internet without delay.
type Options struct {
	// RTT is the round trip between any two sites.
	RTT time.Duration
	// IPv6 gives sites global IPv6 addresses too. Routers filter them but do not
	// translate them, and pass none to a second router behind them.
	IPv6 bool
}

// A Lab is one isolated internet. It is removed when its test ends.
type Lab struct {
	// Core is the router that joins all sites.
	Core *Host

	t       T
	options Options
	dir     string
	sites   int
}

// New makes a lab with no hosts. Where labs cannot be made it skips the test,
// or fails it if the variable CI is set.
func New(t T, options Options) *Lab {
	t.Helper()
	if errUnusable != nil {
		if os.Getenv("CI") == "" {
			t.Skipf("no lab: %v", errUnusable)
		}
		t.Fatalf("no lab: %v", errUnusable)
	}
	dir, err := os.MkdirTemp(scratch, "")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o755))

	l := &Lab{t: t, options: options, dir: dir}
	l.Core = l.Machine("core")
	l.Core.forward()
	if options.RTT > 0 {
		l.startDelayLine(options.RTT / 2)
	}
	return l
}

// Host makes a machine at a site of its own: on the internet itself if kind is
// Public, and otherwise behind a new router of that kind.
func (l *Lab) Host(name string, kind Kind) *Host {
	l.t.Helper()
	if kind != Public {
		return l.Router(name+"-nat", kind).Host(name)
	}
	h := l.Machine(name)
	l.newSite(h)
	return h
}

// Await polls until holds is true, and returns how long that took. It fails the
// test after Patience.
func (l *Lab) Await(what string, holds func() bool) time.Duration {
	l.t.Helper()
	start := time.Now()
	for !holds() {
		if time.Since(start) > Patience {
			l.t.Fatalf("waited %v for %s", Patience, what)
		}
		time.Sleep(pollEvery)
	}
	return time.Since(start)
}
