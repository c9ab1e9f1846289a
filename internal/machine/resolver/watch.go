package resolver

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/time/rate"
)

const (
	// settle lets a program finish writing the file.
	settle = 100 * time.Millisecond
	// A program that undoes each of our edits is answered only this often.
	contestedPace  = 2 * time.Second
	contestedBurst = 20
)

// Watch calls changed once it is watching, and then whenever resolv.conf may
// have been rewritten, until ctx ends.
func (s *System) Watch(ctx context.Context, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	pace := rate.NewLimiter(rate.Every(contestedPace), contestedBurst)
	for {
		// A folder tells of a new file, and only the file of a write through a
		// bind mount. Any of them may be missing for now.
		target, err := filepath.EvalSymlinks(s.file.path)
		if err != nil {
			target = s.file.path
		}
		for _, path := range []string{filepath.Dir(s.file.path), filepath.Dir(target), target} {
			_ = watcher.Add(path)
		}
		changed()
		for due, waiting := (<-chan time.Time)(nil), true; waiting; {
			select {
			case <-ctx.Done():
				return nil
			case <-due:
				waiting = false
			case err := <-watcher.Errors:
				if errors.Is(err, fsnotify.ErrEventOverflow) {
					due = time.After(settle)
				}
			case event := <-watcher.Events:
				if due == nil && (event.Name == s.file.path || event.Name == target) {
					due = time.After(settle + pace.Reserve().Delay())
				}
			}
		}
	}
}
