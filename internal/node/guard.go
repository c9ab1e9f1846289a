package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/mux"
	"tunneld/policy"
)

// maxPortsShown is how many allowed ports a ping lists.
const maxPortsShown = 8

// A guard holds packets and streams to the roster's policy.
type guard struct {
	*core
	filter *policy.Filter
	retire func() // from the meter

	mu       sync.Mutex
	source   string
	parsed   *policy.Policy  // of source; nil if there is no policy
	problems policy.Problems // why parsed allows nothing
	streams  map[*mux.Stream]policy.Service
}

func newGuard(c *core) *guard {
	filter := policy.NewFilter(c.self)
	return &guard{core: c, filter: filter, retire: c.Meter.Watch(filter), streams: map[*mux.Stream]policy.Service{}}
}

func (g *guard) follow(_, r *roster.Roster) {
	g.mu.Lock()
	defer g.mu.Unlock()
	stored := r.Policy()
	if stored.Source != g.source {
		g.load(stored.Source)
	}
	session, served := policySession(r, stored.Names), g.served(r)
	for i := range session.Members {
		if m := &session.Members[i]; m.ID == g.self {
			m.Routes, m.Exit = served.Prefixes, served.Exit
		}
	}
	g.filter.Set(policy.Compile(g.parsed, session))
	for s, service := range g.streams {
		g.enforce(s, service)
	}
}

// load takes a policy that it cannot read for one that allows nothing.
func (g *guard) load(source string) {
	g.source, g.parsed, g.problems = source, nil, nil
	if source == "" {
		return
	}
	if g.parsed, g.problems = policy.Parse(source); len(g.problems) > 0 {
		g.parsed = new(policy.Policy)
		g.Log.Error("cannot read the session's policy, so all traffic is denied", "problem", g.problems[0].String())
	}
}

// admit reports whether the peer that opened s may reach a service of this
// node. If it may not, now or after any later change, s is aborted with
// mux.CodeDenied.
func (g *guard) admit(s *mux.Stream, service policy.Service) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.enforce(s, service) {
		return false
	}
	g.streams[s] = service
	context.AfterFunc(s.Context(), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.streams, s)
	})
	return true
}

func (g *guard) enforce(s *mux.Stream, service policy.Service) bool {
	allowed := g.filter.Rules().Allows(s.Peer(), g.self, service)
	if !allowed {
		s.Abort(mux.CodeDenied, fmt.Sprintf("denied by policy: no rule allows %s; see `tunneld policy show`", service))
	}
	return allowed
}

// trouble says why the policy cannot be applied, or returns "".
func (g *guard) trouble() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.problems) == 0 {
		return ""
	}
	return fmt.Sprintf("This version of tunneld cannot read the session's policy (%s), so it denies all traffic. "+
		"Upgrade tunneld here, or have the host set another policy.", g.problems[0])
}

func (g *guard) report(_ context.Context, status *api.Status) {
	if trouble := g.trouble(); trouble != "" {
		status.Notices = append(status.Notices, trouble)
	}
}

// limits says what the policy keeps this node's apps from sending to peer, or
// returns "".
func (g *guard) limits(peer identity.ID, name string) string {
	if trouble := g.trouble(); trouble != "" {
		return trouble
	}
	ports := g.filter.Rules().Ports(g.self, peer)
	switch {
	case slices.Contains(ports, "*"):
		return ""
	case len(ports) == 0:
		return fmt.Sprintf("The policy drops all traffic from apps here to %s, except replies; see `tunneld policy show`.", name)
	case len(ports) > maxPortsShown:
		ports = append(ports[:maxPortsShown], fmt.Sprintf("and %d more", len(ports)-maxPortsShown))
	}
	return fmt.Sprintf("The policy lets apps here reach %s only on %s, and drops the rest; see `tunneld policy explain`.", name, strings.Join(ports, ", "))
}

func (g *guard) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.filter.Close()
	g.retire()
	return nil
}

func policySession(r *roster.Roster, names map[string]identity.ID) policy.Session {
	s := policy.Session{Ranges: []netip.Prefix{r.Range4(), r.Range6()}, Members: make([]policy.Member, 0, r.Len()), Names: names}
	for m := range r.Members() {
		routes := m.Routes()
		member := policy.Member{ID: m.ID, Name: m.Name, IPv4: m.IPv4, IPv6: m.IPv6, Tags: m.Tags, Routes: routes.Prefixes, Exit: routes.Exit}
		if m.Guest != nil {
			member.Gateway = m.Guest.Gateway
		}
		s.Members = append(s.Members, member)
	}
	return s
}
