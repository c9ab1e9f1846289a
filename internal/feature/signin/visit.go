package signin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const (
	errNoDevice = join.Denied("you have no such device; it may have been removed")
	errEnded    = join.Denied("your sign-in no longer holds; sign out, and sign in again")
	errNoInvite = join.Denied("the session takes no new devices, since its sign-in invite was revoked; ask an admin")
	// errNoProvider leaves out the cause, which may name addresses that are not the public's business.
	errNoProvider = join.Unable("the provider cannot be reached; try again later")
)

// A Visit is a person's sign-in at this admin's self-service page, and all that it lets them do.
// Errors of the type [join.Denied] or [join.Unable] are fit to show them.
type Visit struct {
	s       *Service
	attempt *provider.Attempt

	// Finish sets these.
	who     provider.Identity
	subject string
	began   time.Time
	expires time.Time
}

// BeginVisit starts a sign-in that ends at redirect. The caller limits their number, and
// takes the code from no browser but the one that began it.
func (s *Service) BeginVisit(ctx context.Context, redirect string) (*Visit, error) {
	d := s.duty(s.Roster.Current())
	if d == nil {
		return nil, errOff
	}
	ctx, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()
	p, err := s.provider(ctx, d.SSO, checkEvery)
	if err != nil {
		return nil, errNoProvider // status has the cause
	}
	self := s.Roster.Self()
	return &Visit{s: s, attempt: p.BeginBrowser(self[:], redirect)}, nil
}

// Link returns where the browser must go, and the state that it must bring back.
func (v *Visit) Link() (link, state string) { return v.attempt.URL, v.attempt.State }

// Finish redeems the code. It is called once, and the methods below only if it succeeds.
func (v *Visit) Finish(ctx context.Context, code string) (p roster.Person, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()
	if v.who, err = v.attempt.Finish(ctx, code); errors.Is(err, provider.ErrUnavailable) {
		v.s.Log.Warn("a sign-in at the self-service page cannot be finished", "err", err)
		return p, errNoProvider
	} else if err != nil {
		return p, refusal(err)
	}
	v.began = now()
	p, err = v.person()
	v.subject, v.expires = p.Subject, p.Expires
	return p, err
}

// person asks anew whether the visitor is welcome.
func (v *Visit) person() (roster.Person, error) {
	r := v.s.Roster.Current()
	p, err := v.s.allowed(v.who, v.began)
	if !v.expires.IsZero() && p.Expires.After(v.expires) {
		p.Expires = v.expires // a device that outlasted the grant would never be checked
	}
	ended := func(m roster.Member) bool { return m.Person.Ended && m.Person.Expires.Equal(p.Expires) }
	switch {
	case err != nil:
		return p, err
	case r.Barred(p):
		return p, join.Denied("you were removed from the session; ask an admin")
	case slices.ContainsFunc(r.Devices(v.s.Roster.Self(), p.Subject), ended):
		return p, errEnded
	}
	return p, nil
}

// Add admits a device with a WireGuard key, under a name like the one given.
func (v *Visit) Add(name string, key [32]byte) (m roster.Member, err error) {
	r, self := v.s.Roster.Current(), v.s.Roster.Self()
	j := roster.Joiner{ID: roster.GuestID(key), Name: name, Device: &key, Position: r.Position(self)}
	if j.Person, err = v.person(); err != nil {
		return m, err
	}
	inv, open := invite.OfSignIn(r)
	if !open {
		return m, errNoInvite
	}
	j.Invite, j.Voucher = inv.Key(), inv.Vouch(j.ID, self, j.Position)
	if err := v.s.signer.Admit(j); err != nil {
		return m, err
	}
	v.keepToken()
	m, ok := v.s.Roster.Current().Member(j.ID)
	if !ok {
		return m, errors.New("the device was removed at once")
	}
	return m, nil
}

// Renew makes a device last as long as this sign-in does.
func (v *Visit) Renew(id identity.ID) error {
	p, err := v.person()
	if err != nil {
		return err
	}
	err = v.s.signer.ChangePeople(v.ofOwn(id, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		p.User = cmp.Or(p.User, m.Person.User) // or `users remove` would miss the device
		return v.s.setPerson(r, key, id, p)
	}))
	if err == nil {
		v.keepToken()
	}
	return err
}

// Remove removes a device for good.
func (v *Visit) Remove(id identity.ID) error {
	return v.s.signer.ChangePeople(v.ofOwn(id, func(r *roster.Roster, key identity.Key, _ roster.Member) (*roster.Roster, error) {
		return r.Remove(key, id, roster.ReasonLeft, time.Now())
	}))
}

// ofOwn refuses the edit of anything but one of the visitor's devices.
func (v *Visit) ofOwn(id identity.ID, edit authority.MemberEdit) authority.Edit {
	return func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		for _, m := range r.Devices(key.ID(), v.subject) {
			if m.ID == id {
				return edit(r, key, m)
			}
		}
		return nil, errNoDevice
	}
}

// keepToken has this sign-in's token stand for all the visitor's devices. Doing so again changes
// nothing, since the keyring takes only what is later than it has.
func (v *Visit) keepToken() {
	devices := v.s.Roster.Current().Devices(v.s.Roster.Self(), v.subject)
	if len(devices) == 0 {
		return
	}
	last := slices.MaxFunc(devices, func(a, b roster.Member) int { return a.Person.Expires.Compare(b.Person.Expires) })
	v.s.keepToken(v.who, store.Grant{Member: holder(last), Subject: v.subject, Began: v.began, Expires: last.Person.Expires, Checked: v.began})
}
