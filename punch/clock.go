package punch

import (
	"math"
	"time"
)

// An instant is a reading of the monotonic clock. The clock starts at clockStart, so
// the zero instant is always long ago.
type instant = time.Duration

const (
	clockStart instant = 24 * time.Hour
	never      instant = math.MaxInt64
)

// An alarm collects the earliest deadline that lies ahead.
type alarm struct{ now, next instant }

// due reports whether t has come, and otherwise arranges to be back then.
func (a *alarm) due(t instant) bool {
	if t > a.now {
		a.next = min(a.next, t)
	}
	return t <= a.now
}

// in returns the instant d from now, and arranges to be back then.
func (a *alarm) in(d time.Duration) instant {
	a.due(a.now + d)
	return a.now + d
}

// doubled returns first, doubled n times, but no more than limit.
func doubled(first time.Duration, n int, limit time.Duration) time.Duration {
	return min(first<<min(n, 20), limit)
}
