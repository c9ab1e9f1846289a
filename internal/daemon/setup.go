package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
)

// setupPause is the most time between two looks at a set-up that does not hold yet.
const setupPause = 2 * time.Second

// A Setup is what a daemon brings about by itself, with the handlers of the local API.
type Setup struct {
	// Invite and Token read their files, for each attempt. Either may be nil.
	Invite, Token func(context.Context) (string, error)
	Name          string
	Routes        []api.RouteRequest // of one route each
	ExitNode      string
	Exposed       []api.Exposure
}

// setupProgress is how far a set-up has got.
type setupProgress struct {
	waiting error
	joining bool        // waiting is that of a machine in no session
	heldFor identity.ID // the membership for which all of it was done
	notices []string    // on what it will not do
}

// A setupRun follows a Setup for the life of a daemon. Other goroutines read only d, hasSteps and latest.
type setupRun struct {
	d        *daemon
	hasSteps bool // there is something to give, or to take back
	latest   atomic.Pointer[setupProgress]

	failed  failedJoin
	member  identity.ID // whom steps and notices are for
	steps   []setupStep // those left to do
	notices []string
}

func (s *setupRun) init(d *daemon) {
	prefs, _ := d.store.Prefs() // serve fails without them
	s.d, s.hasSteps = d, givesAny(prefs.SetUp) || givesAny(d.Setup.gives(prefs.SetUp))
}

func (s *setupRun) holdsFor(member identity.ID) bool {
	return !s.hasSteps || s.progress().heldFor == member
}

// waiting leaves out a reason that coming up or going down has just outdated.
func (s *setupRun) waiting(up bool) error {
	if p := s.progress(); p.joining != up {
		return p.waiting
	}
	return nil
}

func (s *setupRun) progress() setupProgress {
	if p := s.latest.Load(); p != nil {
		return *p
	}
	return setupProgress{}
}

// run rests while all is done, until the daemon's node changes.
func (s *setupRun) run(ctx context.Context) {
	for pause := firstRetry; ctx.Err() == nil; pause = min(2*pause, setupPause) {
		n, changed := s.d.running.Watch()
		p := s.advance(ctx)
		if ctx.Err() != nil {
			return
		}
		s.publish(p)
		var again <-chan time.Time
		if p.waiting != nil || n == nil && s.d.Setup.Invite != nil {
			again = time.After(pause)
		}
		select {
		case <-again:
		case <-changed:
			pause = firstRetry
		case <-ctx.Done():
		}
	}
}

func (s *setupRun) advance(ctx context.Context) setupProgress {
	key, r, err := s.d.membership()
	if errors.Is(err, errNoSession) || errors.Is(err, errRemoved) {
		s.member = identity.ID{}
		return setupProgress{waiting: s.join(ctx), joining: true}
	} else if err != nil {
		return setupProgress{waiting: err}
	}
	if s.member != key.ID() {
		s.member, s.steps, s.notices = key.ID(), s.d.setupSteps(), s.d.compareSetup(ctx, key.ID(), r)
		for _, notice := range s.notices {
			s.d.Log.Warn("the set-up is not followed", "reason", notice)
		}
	}
	p := setupProgress{notices: s.notices}
	if s.d.current().node != nil {
		p.waiting = s.takeSteps(ctx)
	}
	if len(s.steps) == 0 {
		p.heldFor = s.member
	}
	return p
}

// takeSteps keeps those that fail, so one that must wait holds up no other.
func (s *setupRun) takeSteps(ctx context.Context) error {
	var left []setupStep
	var reasons []string
	for _, step := range s.steps {
		if err := step.take(ctx); err != nil {
			left, reasons = append(left, step), append(reasons, fmt.Sprintf("to %s: %v", step.what, err))
		}
	}
	if s.steps = left; len(left) > 0 {
		return errors.New("the daemon waits " + strings.Join(reasons, "; and "))
	}
	return nil
}

// publish logs each reason for waiting once.
func (s *setupRun) publish(p setupProgress) {
	if last := s.progress(); p.waiting != nil && (last.waiting == nil || last.waiting.Error() != p.waiting.Error()) {
		s.d.Log.Info("waiting", "reason", p.waiting)
	}
	s.latest.Store(&p)
}

func (d *daemon) reportSetup(report *api.Status) {
	if waiting := d.setUp.waiting(report.State == api.StateUp); waiting != nil {
		report.Waiting = waiting.Error()
	}
	if wish, name := d.Setup.Name, report.Self.Name; wish != "" && report.State == api.StateUp && !strings.EqualFold(wish, name) {
		report.Notices = append(report.Notices, fmt.Sprintf("This machine is named %s, not %.80q as in the daemon's set-up. "+
			"An admin can change that with `tunneld members rename %[1]s NEW`.", name, wish))
	}
	report.Notices = append(report.Notices, d.setUp.progress().notices...)
}
