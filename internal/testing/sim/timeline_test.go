package sim

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// A timeline is the story of one seed: its faults, and every machine's log.
type timeline struct {
	start time.Time

	mu    sync.Mutex
	story strings.Builder
}

func (l *timeline) note(who, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(&l.story, "%8.3f %-5s %s\n", time.Since(l.start).Seconds(), who, fmt.Sprintf(format, args...))
}

func (l *timeline) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.story.String()
}

func (l *timeline) logger(who string) *slog.Logger {
	return slog.New(slog.NewTextHandler(voice{l, who}, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

// A voice writes one machine's lines.
type voice struct {
	*timeline
	who string
}

func (v voice) Write(line []byte) (int, error) {
	v.note(v.who, "%s", strings.TrimSpace(string(line)))
	return len(line), nil
}
