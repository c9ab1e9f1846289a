package main

import (
	"fmt"
	"strings"
	"time"
)

const day = 24 * time.Hour

// count gives "1 peer" or "2 peers".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// roughly gives a duration in the largest unit of which it has about two.
func roughly(d time.Duration) string {
	unit, name := time.Second, "second"
	switch {
	case d >= 2*day-time.Hour/2:
		unit, name = day, "day"
	case d >= 2*time.Hour-time.Minute/2:
		unit, name = time.Hour, "hour"
	case d >= 2*time.Minute-time.Second/2:
		unit, name = time.Minute, "minute"
	}
	return count(int(max(d, 0).Round(unit)/unit), name)
}

func milliseconds(ms float64) string {
	if ms < 9.95 {
		return fmt.Sprintf("%.1f ms", ms)
	}
	return fmt.Sprintf("%.0f ms", ms)
}

// sentence ends text with one full stop.
func sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }
