package authority

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// ErrSharedKey refuses a recovery on a machine that is not alone in having its key.
var ErrSharedKey = errors.New("another machine has this one's key, and would be the admin too; use the recovery key on another member")

// AddAdmin gives a member a role.
func (a *Authority) AddAdmin(ctx context.Context, who string, role roster.Role, force bool) error {
	r := a.Roster.Current()
	if m, ok := r.Find(who); ok && r.Level() == roster.Level1 && m.ID == r.Host().ID {
		return fmt.Errorf("%s is the host, and has every right already; name another member", m.Name)
	}
	var id identity.ID
	err := a.ChangeAtLevel2(ctx, "admins add", force, OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		id = m.ID
		if err := checkLasting(r, m); err != nil {
			return nil, err
		}
		return r.AddAdmin(key, m.ID, role, time.Now())
	}))
	if err == nil && id != a.Roster.Self() {
		a.Control.Open(id) // which brings it the roster
	}
	return err
}

// RemoveAdmin revokes an admin's key, and undoes its removals from undoSince on, unless that is zero.
func (a *Authority) RemoveAdmin(who string, undoSince time.Time) error {
	return a.enforce("admins remove", OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		if r.Level() == roster.Level1 {
			return nil, errors.New("the host is the session's only admin; `tunneld admins add NAME` makes another")
		}
		return r.RemoveAdmin(key, m.ID, undoSince, time.Now())
	}))
}

// SetSilence replaces the time of silence.
func (a *Authority) SetSilence(ctx context.Context, silence roster.Silence, force bool) error {
	return a.ChangeAtLevel2(ctx, "admins silence", force, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSilence(key, silence, time.Now())
	})
}

// SetRecoveryKey names the next recovery key. For the first, current is nil.
func (a *Authority) SetRecoveryKey(ctx context.Context, next identity.ID, current *identity.Key, force bool) error {
	return a.ChangeAtLevel2(ctx, "recovery-key create", force, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		switch _, exists := r.RecoveryKey(); {
		case exists && current != nil:
			return r.SetRecoveryKey(key, *current, next, time.Now())
		case exists:
			return nil, errors.New("the session has a recovery key, and only that can name the next; add --replace and its file")
		case current != nil:
			return nil, errors.New("the session has no recovery key to replace; leave --replace out")
		case key.ID() != r.Host().ID:
			return nil, fmt.Errorf("only the founder can make the first recovery key; run `tunneld recovery-key create` on %s", r.Host().Name)
		}
		return r.SetRecoveryKey(key, key, next, time.Now())
	})
}

// Recover makes this node the only admin. See [roster.Roster.Recover].
func (a *Authority) Recover(recovery identity.Key, undoSince time.Time) error {
	if cloned, _ := a.Transport.Servers.Cloned(); cloned || a.Roster.Superseded() != nil {
		return ErrSharedKey
	}
	err := a.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
		r, err := r.As(a.user).Recover(a.Key, recovery, undoSince, time.Now())
		if err != nil {
			return nil, err
		}
		return r.As(""), nil
	})
	if err == nil {
		a.callMembers()
	}
	return err
}

// NeedsHost reports whether members can meet only while the host is on. Only the host
// can tell its embedded server from others.
func NeedsHost(r *roster.Roster, self identity.Key) bool {
	return r.Serverless() || len(r.Servers()) == 1 && r.Servers()[0].ID == EmbeddedID(self)
}
