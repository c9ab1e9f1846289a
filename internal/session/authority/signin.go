package authority

import (
	"context"
	"errors"
	"math"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// SetSSO replaces the provider, and makes a sign-in invite unless one is open. It returns
// the [Issued.Reach] of a new one.
func (a *Authority) SetSSO(ctx context.Context, sso roster.SSO, force bool) (reach string, err error) {
	var issued Issued
	err = a.ChangeAtLevel2(ctx, "sso set", force, func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		inv, open := invite.OfSignIn(r)
		if !open {
			if r, err = a.issue(roster.Invite{Uses: math.MaxInt32, SignIn: true}, &issued)(r, key); err != nil {
				return nil, err
			}
			inv = issued.Secret
		}
		sso.Invite, sso.Secret = inv.Key(), inv.Secret[:]
		return r.As(a.user).SetSSO(key, sso, time.Now())
	})
	return issued.Reach, err
}

// EndSSO leaves the session with no provider, and no invite to sign in with.
func (a *Authority) EndSSO() error {
	return a.enforce("sso off", func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		if _, on := r.SSO(); !on {
			return r, nil
		}
		for _, inv := range r.OpenInvites(time.Now()) {
			if !inv.SignIn {
				continue
			}
			if r, err = r.As(a.user).RevokeInvite(key, inv.Key, time.Now()); err != nil {
				return nil, err
			}
		}
		return r.As(a.user).SetSSO(key, roster.SSO{}, time.Now())
	})
}

// Trust issues the invite with which workloads join by their tokens.
func (a *Authority) Trust(ctx context.Context, trust roster.Trust, tags []string, force bool) (issued Issued, err error) {
	terms := roster.Invite{Uses: math.MaxInt32, Ephemeral: true, Tags: tags, Trust: &trust}
	err = a.ChangeAtLevel2(ctx, "sso trust", force, a.issue(terms, &issued))
	return issued, err
}

// ChangePeople makes an edit of sign-ins, as any admin may. A full disk does not prevent it.
func (a *Authority) ChangePeople(edit Edit) error {
	err := a.Roster.Enforce(a.sign("login", roster.RoleAdmit, edit))
	if errors.Is(err, store.ErrPostponed) { // which status tells
		return nil
	}
	return err
}
