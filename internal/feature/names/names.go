// Package names makes members' names resolve on a machine, and has an exit node
// resolve all others.
package names

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/resolver"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

const (
	// namesPatience is how long a command waits for the machine's resolver. The
	// work goes on after that.
	namesPatience = 250 * time.Millisecond
	namesRetry    = 30 * time.Second
)

// A Resolver is the machine's, as [resolver.System] describes.
type Resolver interface {
	Apply(context.Context, resolver.Plan) error
	Divert(dns.Answerer) error
	Restore() error
	HoldsPort() bool
	HasAddr(netip.Addr) bool
	Watch(ctx context.Context, changed func()) error
	Forward(context.Context, *dns.Msg) (*dns.Msg, error)
	AskSiblings(context.Context, *dns.Msg) *dns.Msg
}

// Config is what a Service needs.
type Config struct {
	Roster ledger.View
	Mux    *mux.Mux
	// Resolver is made to answer for members' names. With nil, none is.
	Resolver Resolver
	Enabled  func() bool
	// Exit is the chosen exit node, and IsExitFor says who may use this one.
	Exit      *task.Watched[identity.ID]
	IsExitFor func(peer identity.ID) bool
	// While HasSubnets, a proxy's names go to Lookup, since one may be in a subnet.
	HasSubnets func() bool
	Lookup     func(ctx context.Context, name string) ([]netip.Addr, error)
	Tasks      *task.Group
	Log        *slog.Logger
}

// A Service makes members' names resolve on this machine.
type Service struct {
	Config
	local, viaExit dns.Answerer              // for foreign names
	lookups        quota.Counts[identity.ID] // that members have relayed through this exit node
	ipv6           dns.Poll
	stale          task.Signal
	flush          chan chan struct{}
	trouble        atomic.Pointer[doctor.Names]
}

// Start returns a Service that has had a moment to set the resolver up.
func Start(cfg Config) *Service {
	s := &Service{Config: cfg, stale: task.NewSignal(), flush: make(chan chan struct{})}
	if s.Resolver == nil {
		return s
	}
	s.local, s.viaExit, s.ipv6.Ask = dns.Bounded(s.Resolver.Forward), dns.Bounded(s.askExit), s.askIPv6
	s.Mux.Handle(lookupHeader, s.serveLookup)
	s.Mux.Handle(ipv6Header, s.serveIPv6)
	s.Tasks.Go(s.run)
	s.Tasks.Go(func(ctx context.Context) {
		if err := s.Resolver.Watch(ctx, s.Reapply); err != nil {
			s.Log.Warn("names will stop working if another program rewrites resolv.conf", "reason", err)
		}
	})
	s.Await()
	return s
}

// Reapply has the resolver set up again, in the background.
func (s *Service) Reapply() { s.stale.Notify() }

// Close gives the machine its resolver back.
func (s *Service) Close() error {
	if s.Resolver == nil {
		return nil
	}
	return errors.Join(s.Resolver.Restore(), s.Resolver.Divert(nil))
}

// Await gives the machine's resolver a moment to catch up with the node.
func (s *Service) Await() {
	if s.Resolver == nil {
		return
	}
	ctx, cancel := context.WithTimeout(s.Tasks.Context(), namesPatience)
	defer cancel()
	done := make(chan struct{})
	select {
	case s.flush <- done:
	case <-ctx.Done():
	}
	task.Wait(ctx, done)
}

func (s *Service) run(ctx context.Context) {
	for done, failed := make(chan struct{}), false; ; {
		exit, exitChanged := s.Exit.Watch()
		var retry <-chan time.Time
		err := s.apply(ctx, exit != identity.ID{})
		if err != nil && ctx.Err() == nil {
			if retry = time.After(namesRetry); !failed {
				s.Log.Warn("cannot set up names", "reason", err)
			}
		}
		failed = err != nil
		close(done)
		select {
		case <-ctx.Done():
			return
		case done = <-s.flush:
			continue
		case <-s.stale:
		case <-exitChanged:
		case <-retry:
		}
		done = make(chan struct{})
	}
}

func (s *Service) apply(ctx context.Context, exclusive bool) error {
	var stray dns.Answerer
	if exclusive {
		stray = s.viaExit
	}
	outcome := doctor.Names{Enabled: s.Enabled(), DivertErr: s.Resolver.Divert(stray)}
	r := s.Roster.Current()
	if self, member := r.Member(s.Roster.Self()); member && outcome.Enabled {
		outcome.Err = s.Resolver.Apply(ctx, resolver.Plan{
			Addr: self.IPv4, ReverseZones: dns.ReverseZones(r), Exclusive: exclusive, Answer: s.answer,
		})
	} else {
		outcome.Err = s.Resolver.Restore()
	}
	outcome.HoldsPort = s.Resolver.HoldsPort()
	s.trouble.Store(&outcome)
	return errors.Join(outcome.Err, outcome.DivertErr)
}

func (s *Service) answer(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	own := s.ipv6.Lookup(ctx, s.Roster.Current(), query)
	if own != nil && !dns.Unknown(own) {
		return own, nil
	}
	if dns.MayNameMember(query) {
		if theirs := s.Resolver.AskSiblings(ctx, query); theirs != nil {
			return theirs, nil
		}
	}
	if own != nil {
		return own, nil
	}
	return s.forward(ctx, query)
}

// forward resolves a foreign name. With an exit node chosen it asks nobody else,
// whatever has become of that node.
func (s *Service) forward(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if s.Exit.Get() == (identity.ID{}) {
		return s.local(ctx, query)
	}
	return s.viaExit(ctx, query)
}

// Check finds what keeps names from working.
func (s *Service) Check(context.Context) []doctor.Finding {
	if s.Resolver == nil {
		return nil
	}
	var facts doctor.Names
	if last := s.trouble.Load(); last != nil {
		facts = *last
	}
	for m := range s.Roster.Current().Members() {
		if roster.IsNumber(m.Name) {
			facts.Numeric = append(facts.Numeric, m.Name)
		}
	}
	return facts.Findings()
}

// Report repeats the findings of Check.
func (s *Service) Report(ctx context.Context, report *api.Status) {
	for _, finding := range s.Check(ctx) {
		report.Notices = append(report.Notices, finding.Text+" "+finding.Fix)
	}
}
