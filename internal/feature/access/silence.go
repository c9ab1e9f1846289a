package access

import (
	"context"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// clockLook is how often a strict session's guard reads the clock. One long timer would
// stand still while the machine sleeps.
const clockLook = time.Second

const silenceTrouble = "The session is strict and no admin has been heard for its time of silence, so this machine denies all traffic; see `tunneld status`."

// WatchSilence has g deny everything once a strict session's time of silence has passed.
// It returns when ctx ends.
func (g *Guard) WatchSilence(ctx context.Context, v ledger.View) {
	for ledger.Await(ctx, v, func(r *roster.Roster) bool { return r.Silence().Strict }) && task.Sleep(ctx, clockLook) {
		g.mu.Lock()
		g.heedClock()
		g.mu.Unlock()
	}
}

// heedClock compiles the rules afresh if silence has begun or ended.
func (g *Guard) heedClock() {
	if g.roster != nil && g.noteSilence() {
		g.compile()
	}
}

// noteSilence reports whether silence has begun or ended.
func (g *Guard) noteSilence() bool {
	was := g.silent
	switch g.silent = g.roster.Silence().Strict && g.roster.Silent(g.now()); {
	case g.silent && !was:
		g.log.Warn("no admin has been heard for the session's time of silence, so all traffic is denied")
	case was && !g.silent:
		g.log.Info("an admin is heard again, so the policy applies")
	}
	return g.silent != was
}
