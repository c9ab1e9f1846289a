// Package signin makes each admin a client of the session's OpenID provider. It admits
// people and workloads, renews sign-ins, and keeps the roster in step with the provider.
package signin

import (
	"context"
	"log/slog"
	"net/http"
	"reflect"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// roundEvery is the longest pause between two rounds, in each of which an admin shares its
// secrets and makes the checks that are due.
const roundEvery = time.Minute

// A Signer is an [authority.Authority], as far as an admit-only admin's goes.
type Signer interface {
	Admit(roster.Joiner) error
	ChangePeople(authority.Edit) error
}

// Config is what a Service needs.
type Config struct {
	Roster  *ledger.Ledger
	Store   *store.Store
	Mux     *mux.Mux
	Control control.Dialer
	// HTTP is the way to providers.
	HTTP  *http.Client
	Tasks *task.Group
	Log   *slog.Logger
}

// A Service does nothing by itself unless its node is an admin, and the session has a provider.
type Service struct {
	Config
	signer    Signer
	tests     *rulebook.Tests
	secrets   *keyring
	attempts  *attempts
	workloads provider.Workloads
	due       task.Signal
	serving   quota.Counts[identity.ID]

	mu         sync.Mutex
	contact    contact
	colleagues map[identity.ID]colleague
	withheld   map[identity.ID][]string // groups, by the policy's tests
	checking   bool
	checkAll   bool // also those whose turn has not come
	lastPass   outcome
}

// New returns a Service that waits for Start.
func New(cfg Config) (*Service, error) {
	secrets, err := openKeyring(cfg.Store)
	return &Service{
		Config: cfg, secrets: secrets, attempts: newAttempts(cfg.Tasks), workloads: provider.Workloads{HTTP: cfg.HTTP},
		due: task.NewSignal(), colleagues: make(map[identity.ID]colleague), withheld: make(map[identity.ID][]string),
	}, err
}

// Start must come before the node lets peers in.
func (s *Service) Start(signer Signer, tests *rulebook.Tests) {
	s.signer, s.tests = signer, tests
	s.Mux.Handle(secretsHeader, s.serveSecrets)
	s.Roster.Follow(func(d roster.Diff) {
		if d.Before == nil || !reflect.DeepEqual(s.duty(d.Before), s.duty(d.After)) {
			s.checkSoon()
		}
		for _, id := range d.Removed() {
			s.withhold(id, nil)
		}
	})
	s.Tasks.Go(s.run)
}

// Topic has no messages. It notices an admin that has come within reach.
func (s *Service) Topic(conv *control.Conversation) func(*pb.Control) {
	if s.shares(conv.Peer) {
		s.due.Notify()
	}
	return func(*pb.Control) {}
}

// Close lets go of the providers.
func (s *Service) Close() error {
	s.HTTP.CloseIdleConnections()
	return nil
}

// A duty is what a roster asks of an admin.
type duty struct {
	roster.SSO
	others []identity.ID // admins
}

// duty returns nil if r asks nothing of this node.
func (s *Service) duty(r *roster.Roster) *duty {
	sso, on := r.SSO()
	if !on || r.Role(s.Roster.Self()) == roster.RoleNone {
		return nil
	}
	d := &duty{SSO: sso}
	for _, admin := range r.Admins() {
		if admin.ID != s.Roster.Self() {
			d.others = append(d.others, admin.ID)
		}
	}
	return d
}

func (s *Service) checkSoon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkAll = true
	s.due.Notify()
}

func (s *Service) run(ctx context.Context) {
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-s.due:
		case <-again:
		case <-ctx.Done():
			return
		}
		if d := s.duty(s.Roster.Current()); d != nil {
			s.round(ctx, d)
		} else {
			s.secrets.forget(func() bool { return s.duty(s.Roster.Current()) == nil })
		}
		if again = nil; s.secrets.save() != nil || s.duty(s.Roster.Current()) != nil {
			again = time.After(roundEvery)
		}
	}
}

func (s *Service) round(ctx context.Context, d *duty) {
	s.secrets.prune(s.Roster.Current())
	if err := s.EndUnallowed(); err != nil { // another admin may have admitted them by the old list
		s.Log.Warn("cannot end sign-ins", "err", err)
	}
	p, err := s.provider(ctx, d.SSO, checkEvery)
	reached := s.share(ctx, d.others)
	if err != nil || !s.takeTurn() {
		return
	}
	s.endTurn(s.pass(ctx, p, d, reached))
	s.share(ctx, reached)
}
