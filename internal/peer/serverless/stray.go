package serverless

import (
	"context"
	"slices"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const (
	// The wait between a stray node's questions doubles between these.
	firstAsk, lastAsk = 3 * time.Second, time.Minute
	// maxAsked is how many recent peers it asks, besides the admins.
	maxAsked = 3
)

// askAround links to the admins and a few recent peers whenever the node is astray.
// It may have missed a removal, a change of servers, or the host's move, and links
// bring the roster.
func (f *Finder) askAround(ctx context.Context) {
	for wait := firstAsk; task.Sleep(ctx, wait); wait = min(2*wait, lastAsk) {
		if !f.astray() {
			continue
		}
		for _, peer := range f.Transport.Book.Recent(maxAsked) {
			f.Control.Open(peer.ID)
		}
		for _, admin := range f.Roster.Current().Admins() {
			if admin.ID != f.Roster.Self() {
				f.Control.Open(admin.ID)
			}
		}
	}
}

// astray reports whether no server will have the node. In a session with none the host
// stands in for them, and at level 1 there is no news while it is off.
func (f *Finder) astray() bool {
	if r := f.Roster.Current(); r.Serverless() {
		return r.Level() > roster.Level1 && !ledger.Hosting(f.Roster) && f.Control.With(f.Roster.Host()) == nil
	}
	return !slices.ContainsFunc(f.Transport.Servers.All(), func(s *servers.Server) bool { return s.Err() == nil })
}
