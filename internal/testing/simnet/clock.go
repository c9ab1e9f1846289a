package simnet

import (
	"container/heap"
	"sync"
	"time"
)

// A clock runs events under a lock. Unlike timers, events that are due at the
// same instant run in the order in which they were made.
type clock struct {
	lock   sync.Locker // held by every caller
	events events
	seq    uint64
	timer  *time.Timer
}

type event struct {
	due time.Time
	seq uint64
	run func()
}

func (c *clock) after(d time.Duration, run func()) { c.schedule(&event{run: run}, d) }

// schedule is after for a caller that reuses its event.
func (c *clock) schedule(e *event, d time.Duration) {
	c.seq++
	e.due, e.seq = time.Now().Add(d), c.seq
	heap.Push(&c.events, e)
	switch {
	case c.timer == nil:
		c.timer = time.AfterFunc(d, c.tick)
	case c.events[0] == e:
		c.timer.Reset(d)
	}
}

func (c *clock) tick() {
	c.lock.Lock()
	defer c.lock.Unlock()
	for len(c.events) > 0 {
		if wait := time.Until(c.events[0].due); wait > 0 {
			c.timer.Reset(wait)
			return
		}
		heap.Pop(&c.events).(*event).run()
	}
}

// events implements [heap.Interface].
type events []*event

func (q events) Len() int      { return len(q) }
func (q events) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *events) Push(e any)   { *q = append(*q, e.(*event)) }

func (q events) Less(i, j int) bool {
	order := q[i].due.Compare(q[j].due)
	return order < 0 || order == 0 && q[i].seq < q[j].seq
}

func (q *events) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
