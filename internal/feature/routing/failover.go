package routing

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/lans"
	"tunneld/punch"
)

const (
	failoverTick = 100 * time.Millisecond
	// failoverGrace is how long a router may be without a path, as it is while
	// the first one opens, before the others are tried.
	failoverGrace = 500 * time.Millisecond
	// standbyTimeout is how long those others have to answer, and how often they are asked.
	standbyTimeout = time.Second
	// subnetLinger is how long a subnet counts as in use after its last packet.
	subnetLinger = 5 * time.Second
	// A site is silent once it has been sent to in silentSends ticks, over silentFor, and has sent nothing.
	silentSends, silentFor = 3, time.Second
)

// A grade is how well a router serves a subnet. Lower is better.
type grade int

const (
	gradeAttached grade = iota
	gradeByDefault
	gradeWider // it routes a wider subnet instead
	gradeDetached
	gradeSilent
)

// failover moves a subnet to another router when the one in use stops answering
// or loses its way there, and only if that other answers and does better. It
// never moves it between equals, since each move cuts the connections that the
// router was translating. While all is well it sends nothing, and while no such
// subnet is in use it sleeps.
//
// Between routers without NAT a move cuts nothing. Such a subnet follows the router by
// which its packets come, and if none come, it tries the next.
type failover struct {
	*Service

	lastUsed    map[netip.Prefix]time.Time
	silentSince map[identity.ID]time.Time
	inquiries   map[identity.ID]*standbyProbe
	silences    map[netip.Prefix]silence
}

// A silence is what has been sent to a site since it was last heard.
type silence struct {
	began time.Time
	sends int
}

// A standbyProbe asks a standby whether it is there.
type standbyProbe struct {
	began    time.Time
	answered atomic.Bool
}

func (f *failover) run(ctx context.Context) {
	router := f.Router
	for task.Wait(ctx, router.contested) {
		f.lastUsed, f.silentSince = make(map[netip.Prefix]time.Time), make(map[identity.ID]time.Time)
		f.inquiries, f.silences = make(map[identity.ID]*standbyProbe), make(map[netip.Prefix]silence)
		for task.Sleep(ctx, failoverTick) && f.step(router.beyond.Load()) {
		}
	}
}

// step reports whether any subnet with a standby is still in use.
func (f *failover) step(table *routeTable) bool {
	now := time.Now()
	for p, s := range table.subnets {
		if s.used.Swap(false) {
			f.lastUsed[p] = now
			f.noteSilence(s, now)
		}
	}
	maps.DeleteFunc(f.lastUsed, func(p netip.Prefix, used time.Time) bool {
		return table.subnets[p] == nil || now.Sub(used) > subnetLinger
	})
	maps.DeleteFunc(f.silences, func(p netip.Prefix, _ silence) bool { return f.lastUsed[p].IsZero() })
	maps.DeleteFunc(f.inquiries, func(_ identity.ID, q *standbyProbe) bool { return now.Sub(q.began) > standbyTimeout+failoverTick })
	moves := make(map[netip.Prefix]identity.ID)
	for p := range f.lastUsed {
		s := table.subnets[p]
		if caller := s.router(); caller != s.via {
			moves[p] = caller
			delete(f.silentSince, caller)
		} else if to := f.choose(s, now); to != s.via {
			moves[p] = to
			delete(f.silentSince, to)
			f.Log.Info("another router takes a subnet over", "subnet", p, "from", s.via.Short(), "to", to.Short())
		} else if to := f.breakSilence(s, now); to != s.via {
			moves[p] = to
		}
	}
	for p := range moves {
		delete(f.silences, p)
	}
	if len(moves) > 0 {
		_ = f.update(moves) // the kernel's part is as it was
	}
	return len(f.lastUsed) > 0
}

func (f *failover) noteSilence(s *subnet, now time.Time) {
	if len(s.noNAT) < 2 || f.Traffic.Heard(s.prefix) {
		delete(f.silences, s.prefix)
		return
	}
	quiet := f.silences[s.prefix]
	f.silences[s.prefix] = silence{cmp.Or(quiet.began, now), quiet.sends + 1}
}

// breakSilence returns the next router of a silent site that answers, or else the one in use.
func (f *failover) breakSilence(s *subnet, now time.Time) identity.ID {
	if quiet := f.silences[s.prefix]; quiet.sends < silentSends || now.Sub(quiet.began) < silentFor {
		return s.via
	}
	next := slices.Index(s.noNAT, s.via) + 1
	for _, router := range slices.Concat(s.noNAT[next:], s.noNAT[:next]) {
		if router != s.via && f.grade(s, s.wayBy(router)) < gradeWider && f.answers(router, now) {
			return router
		}
	}
	return s.via
}

// choose returns the best of the routers that are known to answer.
func (f *failover) choose(s *subnet, now time.Time) identity.ID {
	current := gradeSilent
	if !f.failed(s.via, now) {
		current = f.grade(s, s.wayBy(s.via))
	}
	chosen, best := s.via, current
	for _, w := range s.routers {
		g := f.grade(s, w)
		// One that was detached is asked too: only a link brings news of its return.
		worthAsking := g < current || g == gradeDetached && current >= gradeWider
		if w.router != s.via && worthAsking && f.answers(w.router, now) && g < best {
			chosen, best = w.router, g
		}
	}
	return chosen
}

func (f *failover) grade(s *subnet, w way) grade {
	switch reach := f.attachments.of(w.router, w.subnet); {
	case !f.Roster.Current().Active(w.router, time.Now()):
		return gradeSilent
	case reach == lans.Detached:
		return gradeDetached
	case w.subnet != s.prefix:
		return gradeWider
	case reach == lans.ByDefault:
		return gradeByDefault
	}
	return gradeAttached
}

func (f *failover) failed(router identity.ID, now time.Time) bool {
	kind := f.Paths.Path(router).Kind
	if kind == punch.Direct || kind == punch.Relay {
		delete(f.silentSince, router)
		return false
	}
	since, silent := f.silentSince[router]
	if !silent && kind == punch.Unreachable {
		f.silentSince[router] = now
	}
	return silent && now.Sub(since) >= failoverGrace
}

// answers reports whether a router has just answered, and asks it if it has not
// just been asked.
func (f *failover) answers(router identity.ID, now time.Time) bool {
	if q := f.inquiries[router]; q != nil {
		return q.answered.Load()
	}
	q := &standbyProbe{began: now}
	f.inquiries[router] = q
	f.Control.Open(router) // which finds it even where there is no server, and brings its attachments
	f.Tasks.Go(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
		defer cancel()
		_, err := f.Paths.Ping(ctx, router)
		q.answered.Store(err == nil)
	})
	return false
}
