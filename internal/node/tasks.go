package node

import (
	"context"
	"sync"
	"time"
)

// tasks are goroutines that end together.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // orders start and stop
	running sync.WaitGroup
}

func newTasks(parent context.Context) *tasks {
	ctx, cancel := context.WithCancel(parent)
	return &tasks{ctx: ctx, cancel: cancel}
}

// start runs task in the background, unless the tasks have been stopped.
func (t *tasks) start(task func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(func() { task(t.ctx) })
	}
}

// after runs f once d has passed, unless the tasks are stopped first.
func (t *tasks) after(d time.Duration, f func()) {
	t.start(func(ctx context.Context) {
		if pause(ctx, d) {
			f()
		}
	})
}

// stop cancels the tasks and waits for them.
func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// pause waits for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A bell wakes one goroutine. Rings that it has not yet heard count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
