// Package names makes members' names and the session's records resolve on a machine. It
// sends some domains to an office's server, and has an exit node resolve all others.
package names

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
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
	"tunneld/policy"
)

const (
	// namesPatience is how long a command waits for the machine's resolver. The
	// work goes on after that.
	namesPatience = 250 * time.Millisecond
	namesRetry    = 30 * time.Second
)

// A Resolver is the machine's, as [resolver.System] describes.
type Resolver interface {
	Lender
	Apply(context.Context, resolver.Plan) error
	Divert(dns.Answerer) error
	Restore() error
	HoldsPort() bool
	HasAddr(netip.Addr) bool
	Watch(ctx context.Context, changed func()) error
	Forward(context.Context, *dns.Msg) (*dns.Msg, error)
	AskSiblings(context.Context, *dns.Msg) *dns.Msg
	SiblingFor(name string) (zone string, server netip.AddrPort)
}

// Config is what a Service needs.
type Config struct {
	Roster ledger.View
	Mux    *mux.Mux
	// Resolver is made to answer for members' names. With nil, none is.
	Resolver Resolver
	Enabled  func() bool
	// Upstream, which may be nil, answers for an exit node that has no Resolver.
	Upstream dns.Answerer
	// Exit is the chosen exit node, and IsExitFor says who may use this one.
	Exit      *task.Watched[identity.ID]
	IsExitFor func(peer identity.ID) bool
	// While HasSubnets, a proxy's names go to Lookup, since one may be in a subnet.
	HasSubnets func() bool
	Lookup     func(ctx context.Context, name string) ([]netip.Addr, error)
	// Online says who is, or returns nil if nobody can tell.
	Online func(context.Context) map[identity.ID]bool
	// Route and Rules say whether the tunnel leads to a forward's server. That is reached
	// through the tunnel, at this member's own address, or on its LAN.
	Route                         func(netip.Addr) (identity.ID, bool)
	Rules                         func() *policy.Rules
	DialTunnel, DialSelf, DialLAN dns.Dialer
	Tasks                         *task.Group
	Log                           *slog.Logger
}

// A Service makes members' names resolve on this machine.
type Service struct {
	Config
	local, viaExit, viaOffice dns.Answerer              // for foreign names
	lookups                   quota.Counts[identity.ID] // that members have relayed through this exit node
	ipv6                      dns.Poll
	presence                  presence
	failures                  failures
	stale                     task.Signal
	flush                     chan chan struct{}
	trouble                   atomic.Pointer[doctor.Names]
}

// Start returns a Service that has had a moment to set the resolver up.
func Start(cfg Config) *Service {
	s := &Service{Config: cfg, stale: task.NewSignal(), flush: make(chan chan struct{})}
	s.viaOffice, s.failures.last = dns.Bounded(s.askOffice), make(map[server]error)
	s.Roster.Follow(s.follow)
	if s.Resolver != nil {
		s.Upstream = s.Resolver.Forward
	}
	if s.Upstream != nil {
		s.local, s.viaExit = dns.Bounded(s.Upstream), dns.Bounded(s.askExit)
		s.Mux.Handle(lookupHeader, s.serveLookup)
	}
	if s.Resolver == nil {
		return s
	}
	s.ipv6.Ask = s.askIPv6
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

func (s *Service) follow(d roster.Diff) {
	if d.Before != nil && (d.Before.Domain() != d.After.Domain() || !maps.EqualFunc(d.Before.Forwards(), d.After.Forwards(), slices.Equal)) {
		s.failures.keep(serversOf(d.After))
		s.Reapply()
	}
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
		stray = s.answerStray
	}
	outcome := doctor.Names{Enabled: s.Enabled(), DivertErr: s.Resolver.Divert(stray)}
	r := s.Roster.Current()
	if self, member := r.Member(s.Roster.Self()); member && outcome.Enabled {
		outcome.Err = s.Resolver.Apply(ctx, resolver.Plan{
			Addr: self.IPv4, Domain: r.Domain(), ReverseZones: dns.ReverseZones(r), Forwards: slices.Sorted(maps.Keys(r.Forwards())),
			Exclusive: exclusive, Answer: s.answer,
		})
	} else {
		outcome.Err = s.Resolver.Restore()
	}
	outcome.HoldsPort = s.Resolver.HoldsPort()
	s.trouble.Store(&outcome)
	return errors.Join(outcome.Err, outcome.DivertErr)
}

// Check finds what keeps names from working. It asks the servers of forwards.
func (s *Service) Check(ctx context.Context) []doctor.Finding {
	r := s.Roster.Current()
	s.probe(ctx, r, serversOf(r))
	return s.findings()
}

// Report repeats what is known of that, and asks nobody.
func (s *Service) Report(_ context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(s.findings())...)
}

func (s *Service) findings() []doctor.Finding {
	r := s.Roster.Current()
	if s.Resolver == nil {
		return s.forwardFindings(r)
	}
	var facts doctor.Names
	if last := s.trouble.Load(); last != nil {
		facts = *last
	}
	facts.Domain = r.Domain()
	for m := range r.Members() {
		if roster.IsNumber(m.Name) {
			facts.Numeric = append(facts.Numeric, m.Name)
		}
	}
	return append(facts.Findings(), s.forwardFindings(r)...)
}
