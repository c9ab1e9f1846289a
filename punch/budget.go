package punch

import (
	"slices"
	"time"
)

const (
	// maxEntries is how many entries punching may hold in a router's table,
	// supposing that an unanswered one stays there for entryLife.
	maxEntries = 1500
	entryLife  = time.Minute
	// easyReserve is kept from hard rounds, so that easy ones need not wait.
	easyReserve = 100
)

// A budget counts what was spent in the last entryLife: entries in the router's table, or Pings.
type budget []spending

type spending struct {
	at      instant
	entries int
}

func (l *budget) spend(now instant, entries int) { *l = append(*l, spending{now, entries}) }

func (l *budget) left(now instant) int { return max(maxEntries-l.spent(now), 0) }

func (l *budget) spent(now instant) (entries int) {
	*l = slices.DeleteFunc(*l, func(s spending) bool { return now-s.at >= entryLife })
	for _, s := range *l {
		entries += s.entries
	}
	return entries
}
