package routing

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/punch"
)

const (
	// Exit nodes are timed by a Ping each timingGap, until timingWindow after the first
	// answer, by when most paths have gone direct. With no answer it ends at timingTimeout.
	timingGap, timingWindow, timingTimeout = 100 * time.Millisecond, 600 * time.Millisecond, 3 * time.Second
	// An exit that works is compared with the others each compareInterval while it is in use,
	// and left only when the same one has been clearly nearer nearerTimes in a row.
	compareInterval, nearerTimes = 2 * time.Minute, 3
	// To be clearly nearer is to save a third of the round trip, and at least leastGain.
	leastGain = 20 * time.Millisecond
)

// roundTrips has the best of each exit node that answered.
type roundTrips map[identity.ID]time.Duration

// nearest returns nobody if none answered.
func (t roundTrips) nearest() (exit identity.ID) {
	for id, rtt := range t {
		if exit == nobody || cmp.Or(cmp.Compare(rtt, t[exit]), id.Compare(exit)) < 0 {
			exit = id
		}
	}
	return exit
}

func (t roundTrips) clearlyNearer(rival, exit identity.ID) bool {
	return t[exit]-t[rival] >= max(t[exit]/3, leastGain)
}

func (rt *Service) usableExits() (exits []identity.ID) {
	r := rt.Roster.Current()
	for _, m := range r.Routers() {
		if m.ID != rt.Roster.Self() && r.Routes(m).Exit && r.Active(m.ID, time.Now()) {
			exits = append(exits, m.ID)
		}
	}
	return exits
}

func (rt *Service) timeExits(ctx context.Context, exits []identity.ID) roundTrips {
	ctx, cancel := context.WithTimeout(ctx, timingTimeout)
	defer cancel()
	var (
		mu     sync.Mutex
		trips  = make(roundTrips)
		timing sync.WaitGroup
	)
	answered := sync.OnceFunc(func() { time.AfterFunc(timingWindow, cancel) })
	for _, id := range exits {
		rt.Control.Open(id) // which finds it even where there is no server
		timing.Go(func() {
			for more := true; more; more = task.Sleep(ctx, timingGap) {
				path, err := rt.Paths.Ping(ctx, id)
				if err != nil {
					return
				}
				answered()
				mu.Lock()
				if best, timed := trips[id]; !timed || path.RTT < best {
					trips[id] = path.RTT
				}
				mu.Unlock()
			}
		})
	}
	timing.Wait()
	return trips
}

// An exitPicker keeps the choice of `exit-node auto` on an exit node that works. It only ever
// swaps one for another, so the block holds throughout. Each move cuts every connection
// to the internet, which is why it is slow to leave one that works.
type exitPicker struct {
	*Service

	silent   bool // the exit had no path at the last step
	compared time.Time
	rival    identity.ID
	wins     int // of rival, in a row
}

func (rt *Service) pickExits(ctx context.Context) {
	for ctx.Err() == nil {
		if auto, changed := rt.autoExit.Watch(); !auto {
			task.Wait(ctx, changed)
			continue
		}
		p, exit := exitPicker{Service: rt, compared: time.Now()}, rt.Exit.Get()
		for task.Sleep(ctx, failoverGrace) && rt.autoExit.Get() && rt.Exit.Get() == exit {
			if to := p.step(ctx, exit); to != nobody && ctx.Err() == nil {
				p.move(exit, to)
			}
		}
	}
}

// step returns the exit node to move to, or nobody.
func (p *exitPicker) step(ctx context.Context, exit identity.ID) identity.ID {
	exits, kind := p.usableExits(), p.Paths.Path(exit).Kind
	failed := !slices.Contains(exits, exit) || p.silent && kind == punch.Unreachable
	p.silent = kind == punch.Unreachable
	due := kind != punch.Idle && time.Since(p.compared) >= compareInterval
	if !failed && !due || !slices.ContainsFunc(exits, func(id identity.ID) bool { return id != exit }) {
		return nobody
	}
	trips := p.timeExits(ctx, exits)
	nearest := trips.nearest()
	if _, answers := trips[exit]; failed && !answers {
		return nearest
	}
	if due && p.keepsWinning(nearest, trips.clearlyNearer(nearest, exit)) {
		return nearest
	}
	return nobody
}

// keepsWinning takes the outcome of a comparison.
func (p *exitPicker) keepsWinning(rival identity.ID, won bool) bool {
	if !won || rival != p.rival {
		p.wins = 0
	}
	if p.compared, p.rival = time.Now(), rival; won {
		p.wins++
	}
	return p.wins >= nearerTimes
}

// move gives way to a choice that the user has made meanwhile, and does not wait for a full disk.
func (p *exitPicker) move(from, to identity.ID) {
	p.exitMu.Lock()
	defer p.exitMu.Unlock()
	if !p.autoExit.Get() || p.Exit.Get() != from {
		return
	}
	p.Log.Info("another exit node takes over", "from", from.Short(), "to", to.Short())
	if err := p.chooseExit(to, true); err != nil {
		p.Log.Warn("cannot store the exit node; the next start begins with the earlier one", "err", err)
		p.Exit.Set(to)
	}
	_ = p.update(nil) // status tells of a failure
}
