package task

import "sync"

// A Watched is a value whose changes can be waited for. The zero value holds a zero T.
type Watched[T comparable] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{} // nil until someone watches
}

// Get returns the value.
func (w *Watched[T]) Get() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.value
}

// Watch returns the value, and a channel that closes when it changes.
func (w *Watched[T]) Watch() (T, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.value, w.changed
}

// Set replaces the value.
func (w *Watched[T]) Set(value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if value != w.value && w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	w.value = value
}
