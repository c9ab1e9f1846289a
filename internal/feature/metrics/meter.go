// Package metrics serves what a daemon or a rendezvous has counted, in
// Prometheus's text format. No label names a member, so the number of series is
// fixed.
package metrics

import (
	"maps"
	"sync"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/policy"
)

// A Meter counts for one node after another, so that no counter falls when a
// daemon goes down and up. The zero value is ready to use.
type Meter struct {
	tally.Counters

	mu      sync.Mutex
	filters map[*policy.Filter]bool
	retired map[policy.Reason]uint64 // what earlier filters dropped
}

// Watch counts a filter's drops. After retire, the meter keeps only their sums.
func (m *Meter) Watch(f *policy.Filter) (retire func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.initLocked()
	m.filters[f] = true
	return func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.filters, f)
		addDrops(m.retired, f)
		return nil
	}
}

func (m *Meter) initLocked() {
	if m.filters == nil {
		m.filters = make(map[*policy.Filter]bool)
		m.retired = maps.Collect(policy.NewFilter(identity.ID{}).Drops()) // every reason, at zero
	}
}

func (m *Meter) filterDrops() map[policy.Reason]uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.initLocked()
	sums := maps.Clone(m.retired)
	for f := range m.filters {
		addDrops(sums, f)
	}
	return sums
}

func addDrops(sums map[policy.Reason]uint64, f *policy.Filter) {
	for reason, n := range f.Drops() {
		sums[reason] += n
	}
}
