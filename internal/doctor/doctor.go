// Package doctor turns what is known of a machine's network into findings in
// plain words. It measures nothing itself: a [Checker] gathers facts, and hands
// them to one of the functions here.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"tunneld/internal/api"
)

// A Checker looks at one thing. It changes nothing, and returns when ctx ends.
type Checker func(ctx context.Context) []api.Finding

// Run runs checkers side by side, and returns their findings in order.
func Run(ctx context.Context, checkers ...Checker) []api.Finding {
	found := make([][]api.Finding, len(checkers))
	var checking sync.WaitGroup
	for i, check := range checkers {
		checking.Go(func() { found[i] = check(ctx) })
	}
	checking.Wait()
	return slices.Concat(found...)
}

// OK says that all is well with a topic.
func OK(topic api.Topic, format string, args ...any) api.Finding {
	return api.Finding{Topic: topic, Verdict: api.VerdictOK, Text: fmt.Sprintf(format, args...)}
}

// Warn says that the tunnel works less well than it could.
func Warn(topic api.Topic, fix, format string, args ...any) api.Finding {
	return api.Finding{Topic: topic, Verdict: api.VerdictWarn, Text: fmt.Sprintf(format, args...), Fix: fix}
}

// Fail says that something keeps the tunnel from working.
func Fail(topic api.Topic, fix, format string, args ...any) api.Finding {
	return api.Finding{Topic: topic, Verdict: api.VerdictFail, Text: fmt.Sprintf(format, args...), Fix: fix}
}
