package authority

import (
	"cmp"
	"context"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// An Issued is a new invite.
type Issued struct {
	Secret invite.Invite
	roster.Invite
	// Reach says in whole sentences from where it will work.
	Reach   string
	LANOnly bool
	Notices []string // of the policy's tests that its joiner would make fail
}

// Invite issues an invite on these terms. A server may hear of it a moment after
// Invite returns, and a joiner waits for that.
func (a *Authority) Invite(terms roster.Invite) (issued Issued, err error) {
	err = a.Change("invite", a.issue(terms, &issued))
	return issued, err
}

// InviteHeir is InviteAtLevel2, for a joiner that is to replace the member that a person calls who.
func (a *Authority) InviteHeir(ctx context.Context, who string, terms roster.Invite, force bool) (issued Issued, err error) {
	err = a.ChangeAtLevel2(ctx, "invite", force, OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		terms.Replaces = m.ID
		return a.issue(terms, &issued)(r, key)
	}))
	return issued, err
}

// issue returns the Edit that adds an invite, and describes it in issued.
func (a *Authority) issue(terms roster.Invite, issued *Issued) Edit {
	return func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		r, err := a.Site.advertise(r, key, a.Transport.Socket.Port())
		if err != nil {
			return nil, err
		}
		issued.Secret = invite.New(a.Roster.Host(), r.Servers(), r.HostAddrs())
		issued.Secret.Pins = r.Pins()
		terms.Key = issued.Secret.Key()
		if r, err = r.AddInvite(key, terms, time.Now()); err != nil {
			return nil, err
		}
		issued.Invite, _ = r.Invite(terms.Key)
		issued.Reach, issued.LANOnly = a.Site.reach(r, a.Transport.Socket.Port())
		// A person's user and groups are not known yet, and an heir has no rights that are new.
		if inv := issued.Invite; !inv.SignIn && inv.Replaces == (identity.ID{}) {
			joiner := policy.Member{ID: inv.Key, Name: cmp.Or(inv.Name, "the joiner"), NameGiven: true, Tags: inv.Tags, User: inv.User}
			issued.Notices, err = a.Tests.Vet(r, joiner)
		}
		return r, err
	}
}

// RevokeInvite stops an invite, given by its ID or its text, from admitting anyone else.
func (a *Authority) RevokeInvite(which string) (inv roster.Invite, err error) {
	err = a.enforce("invite revoke", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		inv, _ = r.InviteByID(which)
		if whole, err := invite.Parse(which); err == nil {
			inv.Key = whole.Key()
		}
		r, err := r.RevokeInvite(key, inv.Key, time.Now())
		if err == nil {
			inv, _ = r.Invite(inv.Key)
		}
		return r, err
	})
	return inv, err
}
