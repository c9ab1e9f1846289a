package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const (
	// joinTimeout is as long as `up` is given.
	joinTimeout = time.Minute
	// refusalPause spares the admins a fleet whose invite will never work.
	refusalPause = time.Minute
)

var (
	errPaused  = errors.New("the daemon does not join, because of `tunneld down`; `tunneld up` lets it")
	errRetired = errors.New("the daemon waits for a new invite in its file, since this machine has left or was removed with the one that is there")
	errJoining = errors.New("the daemon is trying to join, and no admin has answered yet")
)

// A failedJoin is not tried again before its time, unless a file changes.
type failedJoin struct {
	invite, token string
	reason        error
	until         time.Time
}

// join returns what a machine that is no member waits for, or nil once it need not.
func (s *setupRun) join(ctx context.Context) error {
	d := s.d
	if d.Setup.Invite == nil {
		return nil
	}
	req, inv, err := d.Setup.request(ctx)
	if !d.takeTurn(ctx) {
		return ctx.Err()
	}
	defer d.endTurn()
	if _, _, err := d.membership(); err == nil || d.current().node != nil {
		return nil // a command was quicker, or the last node is still to be stopped
	}
	switch prefs, prefsErr := d.store.Prefs(); {
	case prefsErr != nil:
		return prefsErr
	case prefs.SetUp.Paused:
		return errPaused
	case err != nil:
		return fmt.Errorf("the daemon waits to join: %w", err)
	case inv.Key() == prefs.SetUp.Invite && !d.timedOut():
		return errRetired
	case req.Invite != s.failed.invite || req.Token != s.failed.token:
		s.publish(setupProgress{waiting: errJoining, joining: true})
	case time.Now().Before(s.failed.until):
		return s.failed.reason
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if _, err := d.up(ctx, req); err != nil {
		s.failed = failedJoin{req.Invite, req.Token, fmt.Errorf("the daemon keeps trying to join: %w", err), time.Now().Add(pauseAfter(err))}
		return s.failed.reason
	}
	s.failed = failedJoin{}
	return nil
}

func pauseAfter(err error) time.Duration {
	final := []error{roster.ErrInviteExpired, roster.ErrInviteUsed, roster.ErrInviteRevoked}
	if api.CodeOf(err) == api.CodeSignIn || slices.ContainsFunc(final, func(refusal error) bool { return errors.Is(err, refusal) }) {
		return refusalPause
	}
	return maxRetry - setupPause
}

// timedOut reports whether this machine was removed only for having been offline, which is nobody's decision.
func (d *daemon) timedOut() bool {
	key, r, member, _ := d.store.Membership()
	if !member {
		return false
	}
	removal, known := r.Removal(key.ID())
	return known && removal.Reason == roster.ReasonTimeout
}

func (s Setup) readInvite(ctx context.Context) (invite.Invite, error) {
	text, err := s.Invite(ctx)
	if err != nil {
		return invite.Invite{}, err
	}
	return invite.Parse(text)
}

func (s Setup) request(ctx context.Context) (req api.UpRequest, inv invite.Invite, err error) {
	if inv, err = s.readInvite(ctx); err != nil {
		return req, inv, err
	}
	req = api.UpRequest{Invite: inv.String(), Name: s.Name}
	if s.Token != nil {
		req.Token, err = s.Token(ctx)
	}
	return req, inv, err
}

// complete fills in from the set-up what an `up` on a machine in no session leaves out.
func (s Setup) complete(ctx context.Context, req *api.UpRequest) error {
	if req.Name == "" {
		req.Name = s.Name
	}
	if req.Host != nil || req.Invite != "" || s.Invite == nil {
		return nil
	}
	given, _, err := s.request(ctx)
	req.Invite, req.Token = given.Invite, given.Token
	return err
}

// compareSetup names what the set-up cannot change for a member, and retires its invite.
func (d *daemon) compareSetup(ctx context.Context, self identity.ID, r *roster.Roster) []string {
	inv, ok := d.setupInvite(ctx)
	if !ok {
		return nil
	}
	if inv.Session() != r.Session() {
		return []string{"The invite in the daemon's set-up is for another session. It will join that one after `tunneld leave`."}
	}
	if prefs, _ := d.store.Prefs(); prefs.SetUp.Member != self {
		if err := d.retireInvite(ctx, self, r); err != nil {
			d.Log.Warn("cannot note which invite was used", "err", err)
		}
	}
	return nil
}

// setupInvite is for a member, who needs none.
func (d *daemon) setupInvite(ctx context.Context) (inv invite.Invite, ok bool) {
	if d.Setup.Invite == nil {
		return inv, false
	}
	inv, err := d.Setup.readInvite(ctx)
	return inv, err == nil
}

// retireInvite keeps the set-up's invite from undoing the end of this membership.
func (d *daemon) retireInvite(ctx context.Context, self identity.ID, r *roster.Roster) error {
	inv, ok := d.setupInvite(ctx)
	if !ok || inv.Session() != r.Session() {
		return nil
	}
	return d.store.UpdatePrefs(func(p *store.Prefs) { p.SetUp.Member, p.SetUp.Invite = self, inv.Key() })
}
