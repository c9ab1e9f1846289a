package join

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
)

const (
	leaveTimeout = 5 * time.Second
	leaveRetry   = 100 * time.Millisecond
)

// LeaveHeader is that of a stream whose opening asks an admin for the opener's removal.
var LeaveHeader = mux.Header{Kind: mux.Duplex, Method: "leave", Version: 1}

// A Standing notices when a node cannot go on as it is: it was removed, or a restored
// host has replaced it or given it other addresses. The store then says which.
type Standing struct {
	roster    *ledger.Ledger
	store     *store.Store
	transport *transport.Transport
	tasks     *task.Group
	log       *slog.Logger

	ctx     context.Context
	outdate context.CancelFunc
}

// WatchStanding starts to watch a member's.
func WatchStanding(l *ledger.Ledger, s *store.Store, t *transport.Transport, tasks *task.Group, log *slog.Logger) *Standing {
	st := &Standing{roster: l, store: s, transport: t, tasks: tasks, log: log}
	st.ctx, st.outdate = context.WithCancel(context.Background())
	l.Follow(st.follow)
	return st
}

// Outdated is closed once the node cannot go on.
func (s *Standing) Outdated() <-chan struct{} { return s.ctx.Done() }

// follow ends an outdated node's links without waiting for peers to say that they have.
func (s *Standing) follow(d roster.Diff) {
	if s.roster.Superseded() != nil { // it stays up to pass on the merged roster
		s.tasks.After(servers.HandoverTime, s.outdate)
	}
	if d.Before == nil {
		return
	}
	was, _ := d.Before.Member(s.roster.Self())
	if now, _ := d.After.Member(s.roster.Self()); now.IPv4 == was.IPv4 {
		return
	}
	s.outdate()
	for _, peer := range s.transport.Mux.Linked() {
		s.transport.Drop(peer)
	}
}

// Heed acts on an error from a stream to peer, if that is an admin telling of our removal.
func (s *Standing) Heed(peer identity.ID, err error) {
	if refusal, ok := errors.AsType[*mux.Error](err); !ok || refusal.Code != transport.CodeRemoved || !s.mayRemove(peer) {
		return
	}
	if err := s.store.UpdatePrefs(func(p *store.Prefs) { p.Removed = s.roster.Self() }); err != nil {
		s.log.Warn("this machine was removed, and cannot note it", "err", err)
		return
	}
	s.outdate()
}

func (s *Standing) mayRemove(peer identity.ID) bool {
	role := s.roster.Current().Role(peer)
	return peer != s.roster.Self() && (role == roster.RoleFull || role == roster.RoleAdmit && ledger.Me(s.roster).Ephemeral)
}

// Leave asks the admins to remove this node, and reports whether one has.
func (s *Standing) Leave(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	var asking sync.WaitGroup
	for _, admin := range s.roster.Current().Admins() {
		if s.mayRemove(admin.ID) {
			asking.Go(func() { s.askToLeave(ctx, admin.ID) })
		}
	}
	asking.Wait()
	return s.ctx.Err() != nil
}

// askToLeave goes on until ctx ends. The removal ends the link, so the answer is the
// refusal of the next try.
func (s *Standing) askToLeave(ctx context.Context, admin identity.ID) {
	for ok := true; ok; ok = task.Sleep(ctx, leaveRetry) {
		stream, err := s.transport.Mux.Open(ctx, admin, LeaveHeader)
		if err == nil {
			stream.Close()
		}
		s.Heed(admin, err)
	}
}
