package punch

import "time"

const (
	// maxEntries is how many entries punching may hold in a router's table,
	// supposing that an unanswered one stays there for entryLife.
	maxEntries = 1500
	entryLife  = time.Minute
	// easyReserve is kept from hard rounds, so that easy ones need not wait.
	easyReserve = 100
)

// A budget counts what was spent in the last entryLife: entries in the router's table, or Pings.
type budget struct {
	recent []spending // oldest first
	total  int
}

type spending struct {
	at      instant
	entries int
}

func (b *budget) spend(now instant, entries int) {
	if entries > 0 {
		b.total = b.spent(now) + entries
		b.recent = append(b.recent, spending{now, entries})
	}
}

func (b *budget) left(now instant) int { return max(maxEntries-b.spent(now), 0) }

func (b *budget) spent(now instant) int {
	for len(b.recent) > 0 && now-b.recent[0].at >= entryLife {
		b.recent, b.total = b.recent[1:], b.total-b.recent[0].entries
	}
	return b.total
}
