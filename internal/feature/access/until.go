package access

import (
	"context"

	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// WatchRules has g judge open flows and streams afresh as each rule's until passes, by this
// machine's clock. It returns when ctx ends.
func (g *Guard) WatchRules(ctx context.Context, v ledger.View) {
	var (
		seen  *policy.Policy
		ended int
	)
	heed := func(*roster.Roster) bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		now, dated := g.parsed.Ended()
		if dated > 0 && (g.parsed != seen || now != ended) {
			g.set(g.Filter.Rules())
		}
		seen, ended = g.parsed, now
		return dated > 0
	}
	for ledger.Await(ctx, v, heed) {
		if !task.Sleep(ctx, clockLook) {
			return
		}
	}
}
