// Package doctor turns what is known of a machine's network into findings in
// plain words. It measures nothing itself: a [Checker] gathers facts, and hands
// them to one of the functions here.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// A Checker looks at one thing. It changes nothing, and returns when ctx ends.
type Checker func(ctx context.Context) []Finding

// Run runs checkers side by side, and returns their findings in order.
func Run(ctx context.Context, checkers ...Checker) []Finding {
	found := make([][]Finding, len(checkers))
	var checking sync.WaitGroup
	for i, check := range checkers {
		checking.Go(func() { found[i] = check(ctx) })
	}
	checking.Wait()
	return slices.Concat(found...)
}

// OK says that all is well with a topic.
func OK(topic Topic, format string, args ...any) Finding {
	return Finding{Topic: topic, Verdict: VerdictOK, Text: fmt.Sprintf(format, args...)}
}

// Warn says that the tunnel works less well than it could.
func Warn(topic Topic, fix, format string, args ...any) Finding {
	return Finding{Topic: topic, Verdict: VerdictWarn, Text: fmt.Sprintf(format, args...), Fix: fix}
}

// Fail says that something keeps the tunnel from working.
func Fail(topic Topic, fix, format string, args ...any) Finding {
	return Finding{Topic: topic, Verdict: VerdictFail, Text: fmt.Sprintf(format, args...), Fix: fix}
}

// Notices words for a status the findings that call for something to be done.
func Notices(findings []Finding) (notices []string) {
	for _, f := range findings {
		if f.Verdict != VerdictOK {
			notices = append(notices, f.Text+" "+f.Fix)
		}
	}
	return notices
}
