package access

import (
	"cmp"
	"context"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/policy"
)

// WatchEnds has g shut each member out as its end date passes, by this machine's clock.
// It returns when ctx ends.
func (g *Guard) WatchEnds(ctx context.Context, v ledger.View) {
	for ctx.Err() == nil {
		r, changed := v.Watch()
		var look <-chan time.Time
		if wait, dated := g.heedEnds(r); dated {
			look = time.After(wait)
		}
		select {
		case <-look:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// heedEnds returns how soon to look again. Past dates count, since a clock can be put back.
func (g *Guard) heedEnds(r *roster.Roster) (wait time.Duration, dated bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.update(g.noteLapses(nil), nil)
	if next := r.NextEnd(g.judged); !next.IsZero() {
		return min(next.Sub(g.judged), clockLook), true
	}
	return clockLook, len(g.inactive) > 0
}

// noteLapses brings g.inactive up to date with some changes and with the clock. It returns
// the members that changed, and those whose access has begun or ended.
func (g *Guard) noteLapses(changes []roster.MemberChange) (touched []roster.Member) {
	last, now := g.judged, g.now().Round(0) // the monotonic clock misses sleep and steps
	g.judged = now
	var judge func(m roster.Member, changed, known bool)
	judge = func(m roster.Member, changed, known bool) {
		active := g.roster.Active(m.ID, now)
		turned := active == g.inactive[m.ID]
		if changed || turned {
			touched = append(touched, m)
		}
		if !turned {
			return
		}
		if active {
			delete(g.inactive, m.ID)
		} else {
			g.inactive[m.ID] = true
		}
		if known {
			g.announce(m, active)
			for _, guest := range g.roster.Guests(m.ID) {
				judge(guest, false, true)
			}
		}
	}
	for _, c := range changes {
		if c.Is == nil {
			delete(g.inactive, c.Was.ID)
		} else {
			judge(*c.Is, true, c.Was != nil)
		}
	}
	for _, m := range endedBetween(g.roster, cmp.Or(last, now), now) {
		judge(m, false, true)
	}
	return touched
}

func endedBetween(r *roster.Roster, a, b time.Time) []roster.Member {
	if b.Before(a) {
		a, b = b, a
	}
	return r.Ended(a, b)
}

func (g *Guard) announce(m roster.Member, active bool) {
	if active {
		g.log.Info("a member has access", "member", m.Name)
		return
	}
	g.log.Info("a member's access has ended", "member", m.Name)
	if g.OnLapse != nil && m.Guest == nil {
		g.OnLapse(m.ID)
	}
}

// update changes the rules for these members alone. To the filter, one that is inactive is gone.
func (g *Guard) update(touched []roster.Member, gone []identity.ID) {
	var changed []policy.Member
	for _, m := range touched {
		switch {
		case g.inactive[m.ID]:
			gone = append(gone, m.ID)
		case m.ID == g.self:
			changed = append(changed, g.me()...)
		default:
			changed = append(changed, rulebook.Member(g.roster, m))
		}
	}
	if len(changed)+len(gone) > 0 {
		g.set(g.Filter.Rules().With(changed, gone))
	}
}

// whyInactive says why nothing passes between this machine and peer, whatever the policy, or is nil.
func (g *Guard) whyInactive(r *roster.Roster, peer identity.ID) error {
	return cmp.Or(r.WhyInactive(g.self, g.now()), r.WhyInactive(peer, g.now()))
}
