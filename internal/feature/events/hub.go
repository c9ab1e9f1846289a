// Package events tells local programs of changes to members, paths and the policy. It
// does nothing while nobody reads.
package events

import (
	"context"
	"iter"
	"sync"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
)

// maxBehind is how many changes a reader may have yet to read. One change may be many events.
const maxBehind = 256

var errLost = api.Errorf(api.CodeLost, "events came faster than they were read, and some are lost; start again, and read the status afresh")

// A Hub watches a daemon once for all its readers.
type Hub struct {
	// Roster returns that of the running node, or nil, and a channel that closes when that may change.
	Roster func() (ledger.View, <-chan struct{})
	Status func(context.Context) (api.Status, error)

	mu      sync.Mutex
	current *audience // nil while nobody reads
	readers int
}

// Follow yields a state and then each event, and ends with an error.
func (h *Hub) Follow(ctx context.Context) iter.Seq2[api.LiveEvent, error] {
	return func(yield func(api.LiveEvent, error) bool) {
		a := h.join()
		defer h.leave()
		changes := a.add()
		defer a.remove(changes)
		for {
			select {
			case <-ctx.Done():
				yield(api.LiveEvent{}, ctx.Err())
				return
			case events, open := <-changes:
				if !open {
					yield(api.LiveEvent{}, errLost)
					return
				}
				for _, event := range events {
					if !yield(event, nil) {
						return
					}
				}
			}
		}
	}
}

func (h *Hub) join() *audience {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readers++; h.readers == 1 {
		a := &audience{tasks: task.NewGroup(context.Background()), readers: map[queue]bool{}}
		a.tasks.Go(func(ctx context.Context) { h.watch(ctx, a) })
		h.current = a
	}
	return h.current
}

func (h *Hub) leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readers--; h.readers == 0 {
		h.current.tasks.Stop()
		h.current = nil
	}
}

// A queue holds a reader's changes, and is closed if it overflows.
type queue chan []api.LiveEvent

// An audience is the readers of one spell of watching.
type audience struct {
	tasks *task.Group

	mu      sync.Mutex
	readers map[queue]bool
	state   []api.LiveEvent // the last, for those who come later
}

func (a *audience) add() queue {
	a.mu.Lock()
	defer a.mu.Unlock()
	q := make(queue, maxBehind)
	q <- a.state
	a.readers[q] = true
	return q
}

func (a *audience) remove(q queue) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.readers, q)
}

// tell stamps the events of one change, and never blocks.
func (a *audience) tell(events ...api.LiveEvent) {
	if len(events) == 0 {
		return
	}
	now := time.Now()
	for i := range events {
		events[i].Time = now
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if events[0].Kind == api.EventState {
		a.state = events
	}
	for q := range a.readers {
		select {
		case q <- events:
		default:
			close(q)
			delete(a.readers, q)
		}
	}
}
