package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// maxCredentials has room for the largest token.
const maxCredentials = 64<<10 + maxPetition

// What an invite lacks, or has no use for.
var (
	ErrSignInNeeded = errors.New("this invite needs a person to sign in; join with `tunneld up INVITE`")
	ErrTokenNeeded  = errors.New("this invite admits only a job or a pod that shows its platform's token; add --token-file FILE")

	errNoTokenWanted = Denied("this invite takes no token; leave --token-file out, or use the invite that `tunneld sso trust` printed")
)

const errAdminGone = Unable("the admin stopped answering; run `tunneld login` again")

// Credentials are what a joiner shows where an invite is not enough.
type Credentials struct {
	Token  string
	SignIn *SignIn // nil if no person is there
}

// A SignIn is one step of a person's sign-in. Each takes a stream of its own, so that
// nobody holds a visitor's place while a person looks for a password.
type SignIn struct {
	// These begin one.
	Redirect  string
	NoBrowser bool

	// These go on with the one that a [Prompt] named.
	Admin   identity.ID
	Attempt string
	Code    string
}

// A Prompt is the outcome of a step after which the sign-in has yet to be finished.
// Only the first is sure to have more than Admin and Attempt.
type Prompt struct {
	Admin   identity.ID
	Attempt string
	Link    string
	Code    string // empty if the sign-in ends with a redirect
	Expires time.Time
}

func (*Prompt) Error() string { return "the sign-in is not finished" }

// Denied is a refusal of credentials that any admin would repeat.
type Denied string

func (d Denied) Error() string { return string(d) }

// Unable is the refusal of an admin that cannot judge credentials just now.
type Unable string

func (u Unable) Error() string { return string(u) }

// An Examiner judges credentials at an admin. Either method may return a *[Prompt].
type Examiner interface {
	// Admit returns once the joiner is a member on disk.
	Admit(ctx context.Context, j roster.Joiner, c Credentials) error
	// Renew gives a member's sign-in a new end.
	Renew(ctx context.Context, member identity.ID, step SignIn) error
}

// challenge is the admin's side of asking for credentials.
func (s joinStream) challenge(c *pb.JoinChallenge) (Credentials, error) {
	if err := s.send(&pb.JoinStep{Step: &pb.JoinStep_Challenge{Challenge: c}}); err != nil {
		return Credentials{}, err
	}
	s.limit = maxCredentials
	step, err := s.next()
	shown := step.GetCredentials()
	return Credentials{Token: shown.GetToken(), SignIn: &SignIn{
		Redirect: shown.GetRedirect(), NoBrowser: shown.GetNoBrowser(), Attempt: shown.GetAttempt(), Code: shown.GetCode(),
	}}, err
}

// meet is the other side, and returns the admin's last step, or its prompt as an error.
func (s joinStream) meet(challenge *pb.JoinChallenge, c Credentials) (*pb.JoinStep, error) {
	var shown *pb.JoinCredentials
	switch step := c.SignIn; {
	case challenge.GetToken() && c.Token == "":
		return nil, ErrTokenNeeded
	case challenge.GetToken():
		shown = &pb.JoinCredentials{Token: c.Token}
	case step == nil:
		return nil, ErrSignInNeeded
	default:
		shown = &pb.JoinCredentials{Redirect: step.Redirect, NoBrowser: step.NoBrowser, Attempt: step.Attempt, Code: step.Code}
	}
	last, err := s.ask(&pb.JoinStep{Step: &pb.JoinStep_Credentials{Credentials: shown}})
	if prompt := last.GetPrompt(); prompt != nil {
		return nil, decodePrompt(prompt, s.Peer())
	}
	return last, err
}

func (p *Prompt) encode() *pb.JoinPrompt {
	return &pb.JoinPrompt{Attempt: p.Attempt, Link: p.Link, Code: p.Code, Seconds: uint32(max(time.Until(p.Expires), 0) / time.Second)}
}

func decodePrompt(p *pb.JoinPrompt, admin identity.ID) *Prompt {
	return &Prompt{admin, p.GetAttempt(), p.GetLink(), p.GetCode(), time.Now().Add(time.Duration(p.GetSeconds()) * time.Second)}
}

// begun reports whether the step goes on with an attempt. It may be nil.
func (s *SignIn) begun() bool { return s != nil && s.Attempt != "" }

// survive keeps an attempt alive past a stream that was cut short, as a visitor's is
// when its time is up.
func (s *SignIn) survive(err error) error {
	if s.begun() && errors.Is(err, errCutShort) {
		return &Prompt{Admin: s.Admin, Attempt: s.Attempt}
	}
	return err
}

// Renew takes a step of a member's sign-in at an admin, and after the last puts the
// outcome in the ledger.
func Renew(ctx context.Context, l *ledger.Ledger, m *mux.Mux, admin identity.ID, step SignIn) error {
	err := step.survive(visitDesk(ctx, m, admin, func(s joinStream, _ *pb.JoinTerms) error {
		head, _ := l.Current().Head().MarshalBinary() // cannot fail
		answer, err := s.ask(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: &pb.JoinPetition{Renew: true, Head: head}}})
		if err == nil {
			answer, err = s.meet(answer.GetChallenge(), Credentials{SignIn: &step})
		}
		if err != nil {
			return err
		}
		if update := answer.GetWelcome().GetRoster(); len(update) > 0 {
			if err := l.Apply(update); err != nil {
				return fmt.Errorf("the sign-in was renewed, but this machine cannot take the admin's roster: %w", err)
			}
		}
		return nil
	}))
	if errors.Is(err, errCutShort) {
		return errAdminGone
	}
	return err
}
