// Package quota gives each party its own share of what many draw on, so that
// none can use up the others'. A party that holds nothing takes no memory.
package quota

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"
)

// Counts counts what each party holds. The zero value is ready, and safe for
// concurrent use.
type Counts[K comparable] struct {
	mu   sync.Mutex
	held map[K]int
}

// Take counts one more for party, unless it holds limit already.
func (c *Counts[K]) Take(party K, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[party] >= limit {
		return false
	}
	if c.held == nil {
		c.held = map[K]int{}
	}
	c.held[party]++
	return true
}

// Give undoes a Take that succeeded.
func (c *Counts[K]) Give(party K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[party]--; c.held[party] == 0 {
		delete(c.held, party)
	}
}

// Rates paces each party. The zero value is ready, and safe for concurrent use.
type Rates[K comparable] struct {
	mu       sync.Mutex
	limiters map[K]*rate.Limiter
	kept     int // by the last sweep
}

// Allow reports whether party may act now. Every call must name the same pace.
func (r *Rates[K]) Allow(party K, pace rate.Limit, burst int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.limiters == nil {
		r.limiters = map[K]*rate.Limiter{}
	}
	if len(r.limiters) > 2*r.kept {
		maps.DeleteFunc(r.limiters, func(_ K, l *rate.Limiter) bool { return l.Tokens() >= float64(burst) })
		r.kept = len(r.limiters)
	}
	if r.limiters[party] == nil {
		r.limiters[party] = rate.NewLimiter(pace, burst)
	}
	return r.limiters[party].Allow()
}
