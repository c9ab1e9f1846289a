// Package logsync gives every admin the whole log. A roster holds only the latest events
// and policies, so an admin that is new, or was away, fetches the rest from the others.
package logsync

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	// A round asks every other admin. They come at least shortestPause apart, and after a
	// failure ever further.
	shortestPause = time.Second
	longestPause  = time.Hour
	// patience bounds the wait for a link, and for each question and answer.
	patience = time.Minute
)

var header = mux.Header{Kind: mux.Duplex, Method: "log", Version: 1}

// Config is what a Service needs.
type Config struct {
	Roster  ledger.View
	Store   *store.Store
	Mux     *mux.Mux
	Control control.Dialer
	Tasks   *task.Group
	Log     *slog.Logger
}

// A Service does nothing unless its node is one of several admins.
type Service struct {
	Config
	due      task.Signal
	serving  quota.Counts[identity.ID]
	fetching chan struct{} // full during a fetch, so that nothing is fetched from two admins at once
}

// Start serves the log to other admins, and fetches what this one lacks.
func Start(cfg Config) *Service {
	s := &Service{Config: cfg, due: task.NewSignal(), fetching: make(chan struct{}, 1)}
	s.Mux.Handle(header, s.serve)
	s.Roster.Follow(func(d roster.Diff) {
		// Plain entries bring their events along, but of several policies only the last.
		if s.isAdmin(s.Roster.Self()) && (d.Before == nil || !d.After.Extends(d.Before.Head()) || d.After.Policy().Set != d.Before.Policy().Set) {
			s.due.Notify()
		}
	})
	s.Tasks.Go(s.run)
	return s
}

// Topic has no messages. It notices an admin that has come within reach.
func (s *Service) Topic(conv *control.Conversation) func(*pb.Control) {
	if s.shares(conv.Peer) {
		s.due.Notify()
	}
	return func(*pb.Control) {}
}

func (s *Service) isAdmin(id identity.ID) bool {
	r := s.Roster.Current()
	return r.Level() > roster.Level1 && r.Role(id) != roster.RoleNone
}

// shares reports whether this node and peer may have each other's logs.
func (s *Service) shares(peer identity.ID) bool {
	return peer != s.Roster.Self() && s.isAdmin(peer) && s.isAdmin(s.Roster.Self())
}

func (s *Service) run(ctx context.Context) {
	var again <-chan time.Time
	for retry := shortestPause; ; {
		select {
		case <-s.due:
		case <-again:
		case <-ctx.Done():
			return
		}
		if s.round(ctx) {
			again, retry = time.After(longestPause), shortestPause
		} else {
			again, retry = time.After(retry), min(4*retry, longestPause)
		}
		task.Sleep(ctx, shortestPause)
	}
}

// round reports whether every other admin has answered.
func (s *Service) round(ctx context.Context) bool {
	var (
		asking sync.WaitGroup
		failed atomic.Bool
	)
	for _, admin := range s.Roster.Current().Admins() {
		if !s.shares(admin.ID) {
			continue
		}
		asking.Go(func() {
			if err := s.fetchFrom(ctx, admin.ID); err != nil {
				s.Log.Debug("cannot fetch the log", "peer", admin.ID.Short(), "err", err)
				failed.Store(true)
			}
		})
	}
	asking.Wait()
	return !failed.Load()
}
