//go:build linux

// Soak churns a session of real daemons in a lab, and fails if the memory,
// goroutines or file descriptors of those that stay up grow.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"tunneld/internal/testing/lab"
)

// minCycles leaves a third to warm up in, and two thirds to compare.
const minCycles = 6

func main() {
	duration := flag.Duration("time", 5*time.Minute, "how long to churn")
	flag.Parse()
	if flag.NArg() > 0 || *duration <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	lab.Program(func(t lab.T) {
		s := newSession(t)
		watches := s.watches()
		cycles := 0
		for start := time.Now(); time.Since(start) < *duration || cycles < minCycles; cycles++ {
			s.cycle(cycles)
			fmt.Printf("%5.0f s", time.Since(start).Seconds())
			for _, w := range watches {
				fmt.Printf("   %s %s", w.host.Name, w.measure(t))
			}
			fmt.Println()
		}
		var growth []string
		for _, w := range watches {
			growth = append(growth, w.growth()...)
		}
		if growth != nil {
			t.Fatalf("after %d cycles: %q", cycles, growth)
		}
		fmt.Printf("nothing grew in %d cycles\n", cycles)
	})
}
