package authority

import (
	"context"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const (
	sweepInterval = 30 * time.Second
	// EphemeralLife is how long an ephemeral member may be offline.
	EphemeralLife = 10 * time.Minute
	// LoneLife replaces it while the host sees no member and no outside server,
	// since the host may be the one that is cut off.
	LoneLife    = time.Hour
	pingTimeout = 5 * time.Second
)

// A sweeper removes ephemeral members that stay offline. It adds up its own
// rounds, so neither a clock that jumps nor a host that sleeps counts.
type sweeper struct {
	*Authority
	absent map[identity.ID]time.Duration
}

func (a *Authority) startSweeper() {
	s, due := &sweeper{Authority: a}, task.NewSignal()
	a.Roster.Follow(func(d roster.Diff) {
		role := d.After.Role(a.Roster.Self())
		if role != roster.RoleNone && (role != d.Before.Role(a.Roster.Self()) || d.Touches(func(m *roster.Member) bool { return m.Ephemeral })) {
			due.Notify()
		}
	})
	a.Tasks.Go(func(ctx context.Context) {
		for task.Wait(ctx, due) {
			s.absent = nil
			for ledger.Role(a.Roster) != roster.RoleNone && len(ephemerals(a.Roster.Current())) > 0 && task.Sleep(ctx, sweepInterval) {
				s.sweep(ctx)
			}
		}
	})
}

func ephemerals(r *roster.Roster) (ids []identity.ID) {
	for m := range r.Members() {
		if m.Ephemeral {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (s *sweeper) sweep(ctx context.Context) {
	spared, life := s.census(ctx)
	before := s.absent
	s.absent = make(map[identity.ID]time.Duration)
	if life == 0 {
		return
	}
	var expiring sync.WaitGroup
	for _, id := range ephemerals(s.Roster.Current()) {
		if spared[id] {
			continue
		}
		if absent := before[id] + sweepInterval; absent <= life {
			s.absent[id] = absent
		} else {
			expiring.Go(func() { s.expire(ctx, id) })
		}
	}
	expiring.Wait()
}

// census returns who is online or may be, and how long the others may stay away: zero
// if the host is in no position to tell.
func (s *sweeper) census(ctx context.Context) (spared map[identity.ID]bool, life time.Duration) {
	spared = make(map[identity.ID]bool)
	for _, id := range s.Transport.Mux.Linked() {
		spared[id] = true
	}
	r, census := s.Roster.Current(), s.Transport.Servers.Census(ctx)
	for m := range r.Members() {
		if seen, unknown := census.Of(m.ID); m.ID != s.Roster.Self() && (seen.Online || unknown) {
			spared[m.ID] = true
		}
	}
	witnesses := census.Witnesses()
	informed := len(witnesses) > 0 || r.Serverless() && ledger.Hosting(s.Roster)
	switch {
	case !informed || len(s.Network.Addrs()) == 0:
		return spared, 0
	case len(spared) > 0 || slices.ContainsFunc(witnesses, func(id identity.ID) bool { return id != s.Transport.Servers.Embedded.ID }):
		return spared, EphemeralLife
	}
	return spared, LoneLife
}

// expire pings first, so that a server's word alone removes nobody.
func (s *sweeper) expire(ctx context.Context, id identity.ID) {
	pinging, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := s.Transport.Socket.Ping(pinging, id); err == nil || ctx.Err() != nil {
		return
	}
	if err := s.remove(id, roster.ReasonTimeout); err != nil {
		s.Log.Warn("cannot remove an ephemeral member", "peer", id.Short(), "err", err)
	}
}
