package signin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const (
	// checkEvery leaves room within checkWithin for another admin to take over, and for retries.
	checkEvery  = 5 * time.Minute
	checkWithin = 15 * time.Minute
	// checksAtOnce are made side by side, and their new tokens then saved and shared.
	checksAtOnce = 16
	// closeGrace lets a new token arrive while the node closes.
	closeGrace = time.Second
)

var errInDoubt = errors.New("the provider refused refresh tokens that an admin which is off may have replaced")

// A check asks the provider about one grant.
type check struct {
	members []roster.Member // one machine, or a person's devices
	entry
	who provider.Identity
	err error
}

// mayBeStale reports whether another admin may have used the token up. The provider
// refuses such a token just as it does a disabled person's.
func (c *check) mayBeStale() bool { return !c.Stable && now().Sub(c.sure) > checkWithin }

// pass makes the checks that are due, and returns why any of them failed.
func (s *Service) pass(ctx context.Context, p *provider.Provider, d *duty, reached []identity.ID) (failure error) {
	var (
		doubted  []*check
		upToDate = len(reached) == len(d.others)
	)
	for some := range slices.Chunk(s.dueChecks(d.SSO), checksAtOnce) {
		s.refresh(ctx, p, some)
		down := len(some) == checksAtOnce
		for _, c := range some {
			down = down && errors.Is(c.err, provider.ErrUnavailable)
			// An admin uses all tokens in turn, so one that is unused speaks for the rest.
			upToDate = upToDate || c.err == nil && c.mayBeStale()
			if errors.Is(c.err, provider.ErrDisabled) && c.mayBeStale() {
				doubted = append(doubted, c)
			} else {
				failure = cmp.Or(s.conclude(c), failure)
			}
		}
		_ = s.secrets.save() // the round tries again, and status tells
		if s.share(ctx, reached); down || ctx.Err() != nil {
			break
		}
	}
	for _, c := range doubted {
		if !upToDate {
			return errInDoubt
		}
		failure = cmp.Or(s.conclude(c), failure)
	}
	return failure
}

// dueChecks come in no order, so that some that always fail cannot starve the rest.
func (s *Service) dueChecks(sso roster.SSO) (due []*check) {
	s.mu.Lock()
	all := s.checkAll
	s.checkAll = false
	s.mu.Unlock()
	byHolder := make(map[identity.ID]*check)
	for m := range s.Roster.Current().Members() {
		if e, ok := s.secrets.of(m, sso); ok && (all || time.Since(e.Checked).Abs() >= checkEvery) {
			c := cmp.Or(byHolder[e.Member], &check{entry: e})
			c.members, byHolder[e.Member] = append(c.members, m), c
		}
	}
	due = slices.Collect(maps.Values(byHolder))
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	return due
}

func (s *Service) refresh(node context.Context, p *provider.Provider, checks []*check) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(node))
	defer cancel()
	defer context.AfterFunc(node, func() { time.AfterFunc(closeGrace, cancel) })()
	var asking sync.WaitGroup
	for _, c := range checks {
		asking.Go(func() {
			was := identityOf(c.members[0].Person)
			was.RefreshToken, was.ClientID = c.Token, c.ClientID
			c.who, c.err = p.Refresh(ctx, was)
		})
	}
	asking.Wait()
}

// conclude keeps the new token, and signs what the provider said.
func (s *Service) conclude(c *check) error {
	err := c.err
	if err == nil || errors.Is(err, provider.ErrDisabled) {
		err = nil
		for _, m := range c.members {
			err = cmp.Or(s.restate(m.ID, c.Grant, c.who, c.err != nil), err)
		}
	}
	if g, rotated := c.Grant, c.who.RefreshToken != c.Token; c.err == nil || rotated {
		g.Token, g.Stable, g.Turn, g.By = c.who.RefreshToken, !rotated, g.Turn+1, s.Roster.Self()
		if err == nil {
			g.Checked = now()
		}
		if len(g.Token) > maxSecret {
			g.Token = ""
		}
		s.secrets.keep(g)
	}
	return err
}

// restate brings a sign-in into line with the provider, unless it has been renewed meanwhile.
func (s *Service) restate(id identity.ID, g store.Grant, who provider.Identity, disabled bool) error {
	return s.signer.ChangePeople(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		m, _ := r.Member(id)
		sso, on := r.SSO()
		if !on || !backs(g, m) || r.Barred(m.Person) {
			return r, nil
		}
		p := m.Person
		p.User, p.Groups, p.Ended = cmp.Or(who.Email, p.User), who.Groups, disabled || !provider.Allowed(sso.Allow, who)
		next, err := s.setPerson(r, key, m.ID, p)
		if err != nil { // what the roster cannot hold must not leave the old rights standing
			p = m.Person
			p.Ended = true
			return r.SetPerson(key, m.ID, p, time.Now())
		}
		return next, nil
	})
}

// setPerson leaves out the new groups that the policy's tests forbid.
func (s *Service) setPerson(r *roster.Roster, key identity.Key, id identity.ID, p roster.Person) (*roster.Roster, error) {
	var withheld []string
	p.Groups, withheld = s.tests.SiftGroups(r, id, p.Groups)
	s.withhold(id, withheld)
	return r.SetPerson(key, id, p, time.Now())
}

func (s *Service) withhold(id identity.ID, groups []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.withheld[id] = groups; len(groups) == 0 {
		delete(s.withheld, id)
	}
}

// EndUnallowed ends the sign-ins of those whom the roster alone shows to be no longer allowed.
func (s *Service) EndUnallowed() error {
	return s.signer.ChangePeople(func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		sso, on := r.SSO()
		for m := range r.Members() {
			if on && signedIn(m) && !r.Barred(m.Person) && !provider.Allowed(sso.Allow, identityOf(m.Person)) {
				m.Person.Ended = true
				if r, err = r.SetPerson(key, m.ID, m.Person, time.Now()); err != nil {
					return nil, err
				}
			}
		}
		return r, nil
	})
}
