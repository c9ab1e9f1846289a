package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/session/store"
)

const (
	errOff       = join.Denied("the session has no sign-in any more; ask an admin for an ordinary invite")
	errNoAddress = join.Denied("the provider gave no verified address for this person; verify it there, " +
		"or have an admin add --trust-addresses to `tunneld sso set` if people cannot choose their own")
)

// Admit implements [join.Examiner].
func (s *Service) Admit(ctx context.Context, j roster.Joiner, c join.Credentials) error {
	if inv, _ := s.Roster.Current().Invite(j.Invite); inv.Trust != nil {
		job, err := s.workloads.Verify(ctx, inv.Trust.Issuer, inv.Trust.Audience, inv.Trust.Claims, c.Token)
		if err != nil {
			return refusal(err)
		}
		j.Token = roster.Token{Hash: job.Hash, Expires: job.Expires}
		return denyKnown(s.signer.Admit(j))
	}
	return s.signIn(ctx, j.ID, *c.SignIn, func(p roster.Person) error {
		j.Person = p
		return s.signer.Admit(j)
	})
}

// Renew implements [join.Examiner].
func (s *Service) Renew(ctx context.Context, member identity.ID, step join.SignIn) error {
	return s.signIn(ctx, member, step, func(p roster.Person) error {
		return s.signer.ChangePeople(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			m, _ := r.Member(member)
			if m.Person.Subject != p.Subject {
				return nil, join.Denied(fmt.Sprintf("this machine belongs to %s, and that was another account; "+
					"sign in as its owner, or run `tunneld leave` and join anew", cmp.Or(m.Person.User, "someone")))
			}
			p.User = cmp.Or(p.User, m.Person.User) // or `users remove` would miss the machine
			return s.setPerson(r, key, member, p)
		})
	})
}

// signIn takes one step, and after the last has record put the person in the roster.
func (s *Service) signIn(ctx context.Context, machine identity.ID, step join.SignIn, record func(roster.Person) error) error {
	if step.Attempt == "" {
		return s.begin(ctx, machine, step)
	}
	who, err := s.attempts.await(ctx, machine, step)
	if err != nil {
		return refusal(err)
	}
	p, err := s.allowed(who, now())
	if err != nil {
		return err
	}
	if err := record(p); err != nil {
		return denyKnown(err)
	}
	s.keepToken(who, store.Grant{Member: machine, Subject: p.Subject, Expires: p.Expires, Checked: now()})
	return nil
}

// allowed returns the person for someone who signed in at a time, if the session lets them in.
func (s *Service) allowed(who provider.Identity, at time.Time) (p roster.Person, _ error) {
	sso, on := s.Roster.Current().SSO()
	switch {
	case !on:
		return p, errOff
	case who.Issuer != sso.Issuer || who.ClientID != sso.ClientID:
		return p, join.Denied("the session's provider has just been changed; sign in again")
	case provider.Allowed(sso.Allow, who):
	case who.Email == "":
		return p, errNoAddress
	default:
		return p, join.Denied(who.Email + " is not allowed in this session; sign in with another account, or ask an admin, who sees who is allowed in `tunneld sso`")
	}
	return roster.Person{User: who.Email, Subject: who.Issuer + " " + who.Subject, Groups: who.Groups, Expires: at.Add(sso.Lasts).Truncate(time.Second)}, nil
}

// keepToken completes a grant with what the provider gave, and stores it.
func (s *Service) keepToken(who provider.Identity, g store.Grant) {
	if len(who.RefreshToken) <= maxSecret {
		g.ClientID, g.Token, g.By = who.ClientID, who.RefreshToken, s.Roster.Self()
		s.secrets.keep(g)
	}
	_ = s.secrets.save() // the round tries again, and status tells
	s.due.Notify()
}

// begin always returns an error, at best a [join.Prompt].
func (s *Service) begin(ctx context.Context, machine identity.ID, step join.SignIn) error {
	r := s.Roster.Current()
	sso, on := r.SSO()
	if !on {
		return errOff
	}
	if !s.attempts.allow(machine, r.Has(machine)) {
		return errBusy
	}
	ctx, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()
	p, err := s.provider(ctx, sso, checkEvery)
	if err != nil {
		return join.Unable(fmt.Sprintf("%s cannot serve a sign-in: %v; try again later", ledger.Me(s.Roster).Name, err))
	}
	prompt, err := s.attempts.begin(ctx, p, machine, step)
	if err != nil {
		return refusal(err)
	}
	return prompt
}

// refusal sorts an error of the provider's.
func refusal(err error) error {
	if _, waiting := errors.AsType[*join.Prompt](err); waiting {
		return err
	}
	if errors.Is(err, provider.ErrUnavailable) {
		return join.Unable(err.Error() + "; try again later")
	}
	return join.Denied(err.Error())
}

// denyKnown marks those of the roster's errors that are about the credentials.
func denyKnown(err error) error {
	if errors.Is(err, roster.ErrBarred) || errors.Is(err, roster.ErrTokenSpent) || errors.Is(err, rulebook.ErrAlways) {
		return join.Denied(err.Error())
	}
	return err
}

func identityOf(p roster.Person) provider.Identity {
	issuer, subject, _ := strings.Cut(p.Subject, " ")
	return provider.Identity{Issuer: issuer, Subject: subject, Email: p.User, Groups: p.Groups}
}

// signedIn reports whether m has a sign-in that is not over.
func signedIn(m roster.Member) bool {
	return m.Person.Subject != "" && !m.Person.Ended && time.Now().Before(m.Person.Expires)
}

// Login takes a step of renewing this machine's own sign-in, at whichever admin can serve it.
func (s *Service) Login(ctx context.Context, step join.SignIn) error {
	r := s.Roster.Current()
	if ledger.Me(s.Roster).Person.Subject == "" {
		return errors.New("this machine did not join by signing in, so it has no sign-in to renew; an admin sets its end with `tunneld members expire`")
	}
	if step.Attempt != "" {
		return s.loginAt(ctx, step.Admin, step)
	}
	var (
		admins []identity.ID
		err    = fmt.Errorf("no admin answers, and a sign-in needs one; try again when %s is on", r.AdminNames(roster.RoleAdmit))
	)
	for _, admin := range r.Admins() {
		admins = append(admins, admin.ID)
	}
	for {
		admin, unreached := task.First(ctx, admins, s.reach)
		if len(unreached) == len(admins) {
			return err
		}
		err = s.loginAt(ctx, admin, step)
		if _, unable := errors.AsType[join.Unable](err); !unable {
			return err
		}
		admins = slices.DeleteFunc(admins, func(id identity.ID) bool { return id == admin })
	}
}

func (s *Service) reach(ctx context.Context, admin identity.ID) (_ identity.ID, err error) {
	if admin != s.Roster.Self() {
		_, err = s.Control.Connect(ctx, admin)
	}
	return admin, err
}

func (s *Service) loginAt(ctx context.Context, admin identity.ID, step join.SignIn) error {
	if s.Roster.Current().Role(admin) == roster.RoleNone {
		return errNoAttempt
	}
	if admin != s.Roster.Self() {
		return join.Renew(ctx, s.Roster, s.Mux, admin, step)
	}
	err := s.Renew(ctx, admin, step)
	if prompt, ok := errors.AsType[*join.Prompt](err); ok {
		own := *prompt
		own.Admin = admin
		return &own
	}
	return err
}
