// Package access enforces the session's policy, and checks, sets and explains it.
package access

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/mux"
	"tunneld/policy"
)

// maxPortsShown is how many allowed ports a ping lists.
const maxPortsShown = 8

// An Admitter is a Guard, for a feature that serves streams.
type Admitter interface {
	// Admit reports whether the peer that opened s may reach a service of this node. If
	// it may not, now or after any later change, s is aborted with mux.CodeDenied.
	Admit(s *mux.Stream, service policy.Service) bool
}

// A Guard holds packets and streams to the roster's policy.
type Guard struct {
	Filter *policy.Filter
	// OnLapse, if set before Follow, is told of each member whose access ends. It must not block.
	OnLapse func(identity.ID)

	self identity.ID
	log  *slog.Logger
	now  func() time.Time

	mu       sync.Mutex
	roster   *roster.Roster
	served   roster.Routes
	parsed   *policy.Policy       // nil if there is no policy
	problems policy.Problems      // why parsed allows nothing
	silent   bool                 // a strict session has heard no admin for too long
	inactive map[identity.ID]bool // the members that have no access, as of judged
	judged   time.Time
	streams  map[*mux.Stream]policy.Service
}

// NewGuard returns self's guard, which allows nothing until Follow.
func NewGuard(self identity.ID, log *slog.Logger) *Guard {
	return &Guard{Filter: policy.NewFilter(self), self: self, log: log, now: time.Now, inactive: map[identity.ID]bool{}, streams: map[*mux.Stream]policy.Service{}}
}

// Follow takes in a change. Unless the policy is new, that costs what has changed.
func (g *Guard) Follow(d roster.Diff) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.roster = d.After
	turned, touched := g.noteSilence(), g.noteLapses(d.Members)
	if stored := d.After.Policy(); d.Before == nil || !stored.Same(d.Before.Policy()) {
		g.load(stored.Source)
		g.compile()
		return
	}
	if turned {
		g.compile() // and on, since a removal comes ahead of its roster
	}
	g.update(touched, d.Removed())
}

func (g *Guard) compile() {
	p := g.parsed
	if g.silent {
		p = new(policy.Policy)
	}
	g.set(policy.Compile(p, rulebook.Session(g.roster, g.roster.Policy().Names)).With(g.me(), slices.Collect(maps.Keys(g.inactive))))
}

// Serve says which routes this machine carries, which may be fewer than the roster has.
func (g *Guard) Serve(routes roster.Routes) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !routes.Equal(g.served) {
		g.served = routes
		g.set(g.Filter.Rules().With(g.me(), nil))
	}
}

// me returns this machine's entry, or none if it is removed or inactive.
func (g *Guard) me() []policy.Member {
	m, ok := g.roster.Member(g.self)
	if !ok || g.inactive[g.self] {
		return nil
	}
	m.Offered, m.Approved = g.served, g.roster.Routes(m)
	return []policy.Member{rulebook.Member(g.roster, m)}
}

func (g *Guard) set(rules *policy.Rules) {
	g.Filter.Set(rules)
	for s, service := range g.streams {
		g.enforce(s, service)
	}
}

// load takes a policy that it cannot read for one that allows nothing.
func (g *Guard) load(source string) {
	g.parsed, g.problems = nil, nil
	if source == "" {
		return
	}
	if g.parsed, g.problems = policy.Parse(source); len(g.problems) > 0 {
		g.parsed = new(policy.Policy)
		g.log.Error("cannot read the session's policy, so all traffic is denied", "problem", g.problems[0].String())
	}
}

// Admit implements Admitter.
func (g *Guard) Admit(s *mux.Stream, service policy.Service) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.heedClock()
	if !g.enforce(s, service) {
		return false
	}
	g.streams[s] = service
	s.AfterClose(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.streams, s)
	})
	return true
}

func (g *Guard) enforce(s *mux.Stream, service policy.Service) bool {
	allowed := g.Filter.Rules().Allows(s.Peer(), g.self, service)
	if why := g.whyInactive(g.roster, s.Peer()); why != nil {
		s.Abort(mux.CodeDenied, "denied: "+why.Error())
		return false
	} else if !allowed && g.silent {
		s.Abort(mux.CodeDenied, "denied: the session is strict, and that machine has heard from no admin for too long")
	} else if !allowed {
		s.Abort(mux.CodeDenied, fmt.Sprintf("denied by policy: no rule allows %s; see `tunneld policy show`", service))
	}
	return allowed
}

// trouble says why the policy cannot be applied, or returns "".
func (g *Guard) trouble() string {
	g.mu.Lock()
	silent := g.silent
	g.mu.Unlock()
	if silent {
		return silenceTrouble
	}
	return g.unreadable()
}

func (g *Guard) unreadable() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.problems) == 0 {
		return ""
	}
	return fmt.Sprintf("This version of tunneld cannot read the session's policy (%s), so it denies all traffic. "+
		"Upgrade tunneld here, or have the host set another policy.", g.problems[0])
}

// Report tells of a policy that cannot be read.
func (g *Guard) Report(_ context.Context, report *api.Status) {
	if trouble := g.unreadable(); trouble != "" {
		report.Notices = append(report.Notices, trouble)
	}
}

// Limits says what the policy keeps this node's apps from sending to peer, or
// returns "".
func (g *Guard) Limits(peer roster.Member) string {
	if trouble := g.trouble(); trouble != "" {
		return trouble
	}
	if why := g.whyInactive(g.current(), peer.ID); why != nil {
		return fmt.Sprintf("No traffic passes, since %v.", why)
	}
	ports := g.Filter.Rules().Ports(g.self, peer.ID)
	switch {
	case slices.Contains(ports, "*"):
		return ""
	case len(ports) == 0:
		return fmt.Sprintf("The policy drops all traffic from apps here to %s, except replies; see `tunneld policy show`.", peer.Name)
	case len(ports) > maxPortsShown:
		ports = append(ports[:maxPortsShown], fmt.Sprintf("and %d more", len(ports)-maxPortsShown))
	}
	return fmt.Sprintf("The policy lets apps here reach %s only on %s, and drops the rest; see `tunneld policy explain`.", peer.Name, strings.Join(ports, ", "))
}

// Close leaves the filter dropping everything.
func (g *Guard) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.Filter.Close()
	return nil
}

func (g *Guard) current() *roster.Roster {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.roster
}
