package node

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/roster"
)

const (
	sweepInterval = 30 * time.Second
	// ephemeralLife is how long an ephemeral member may be offline.
	ephemeralLife = 10 * time.Minute
	// loneLife replaces it while the host sees no member and no outside server,
	// since the host may be the one that is cut off.
	loneLife = time.Hour
)

// A sweeper removes ephemeral members that stay offline. It adds up its own
// rounds, so neither a clock that jumps nor a host that sleeps counts.
type sweeper struct {
	*core
	transport *transport
	servers   *servers
	absent    map[identity.ID]time.Duration
}

func (s *sweeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		r, changed := s.ledger.watch()
		if len(ephemerals(r)) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		} else if pause(ctx, sweepInterval) {
			s.sweep(ctx)
		}
	}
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
	online, life := s.census(ctx)
	before := s.absent
	s.absent = make(map[identity.ID]time.Duration)
	if life == 0 {
		return
	}
	var expiring sync.WaitGroup
	for _, id := range ephemerals(s.ledger.current()) {
		if online[id] {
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

// census returns who is online, and how long the others may stay away: zero if
// the host is in no position to tell.
func (s *sweeper) census(ctx context.Context) (online map[identity.ID]bool, life time.Duration) {
	online = make(map[identity.ID]bool)
	for _, id := range s.transport.mux.Linked() {
		online[id] = true
	}
	informed, witnessed := s.serverless(), false
	for _, server := range s.servers.all() {
		seen, err := server.Presence(ctx)
		if err != nil {
			continue
		}
		informed, witnessed = true, witnessed || server.ID != s.servers.embedded.ID
		for id, presence := range seen {
			if presence.Online && id != s.self {
				online[id] = true
			}
		}
	}
	switch {
	case !informed || len(s.Network.Addrs()) == 0:
		return online, 0
	case witnessed || len(online) > 0:
		return online, ephemeralLife
	}
	return online, loneLife
}

// expire pings first, so that a server's word alone removes nobody.
func (s *sweeper) expire(ctx context.Context, id identity.ID) {
	pinging, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := s.transport.socket.Ping(pinging, id); err == nil || ctx.Err() != nil {
		return
	}
	err := s.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		return r.Remove(s.key, id, roster.ReasonTimeout, time.Now())
	})
	if err != nil {
		s.Log.Warn("cannot remove an ephemeral member", "peer", id.Short(), "err", err)
	}
}
