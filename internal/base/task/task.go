// Package task has the few pieces from which background work is made.
package task

import (
	"context"
	"sync"
	"time"
)

// A Group is goroutines that end together.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // orders Go and Stop
	running sync.WaitGroup
}

// NewGroup returns a group whose goroutines are also cancelled with parent.
func NewGroup(parent context.Context) *Group {
	ctx, cancel := context.WithCancel(parent)
	return &Group{ctx: ctx, cancel: cancel}
}

// Context ends when Stop begins.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs task in the background, unless the group has been stopped.
func (g *Group) Go(task func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() == nil {
		g.running.Go(func() { task(g.ctx) })
	}
}

// After runs f once d has passed, unless the group is stopped first.
func (g *Group) After(d time.Duration, f func()) {
	g.Go(func(ctx context.Context) {
		if Sleep(ctx, d) {
			f()
		}
	})
}

// Stop cancels the goroutines and waits for them.
func (g *Group) Stop() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wait waits until c yields or is closed, and reports false if ctx ended first.
func Wait(ctx context.Context, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// A Signal wakes one goroutine. Notices that it has yet to take count as one.
type Signal chan struct{}

// NewSignal returns a Signal with no notice waiting.
func NewSignal() Signal { return make(Signal, 1) }

// Notify does not block.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// First puts a question to all at once. It returns the first answer, or else every error.
func First[Asked, Answer any](ctx context.Context, all []Asked, ask func(context.Context, Asked) (Answer, error)) (answer Answer, errs []error) {
	type result struct {
		answer Answer
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, len(all))
	for _, asked := range all {
		go func() {
			answer, err := ask(ctx, asked)
			results <- result{answer, err}
		}()
	}
	for range all {
		r := <-results
		if r.err == nil {
			return r.answer, nil
		}
		errs = append(errs, r.err)
	}
	return answer, errs
}
