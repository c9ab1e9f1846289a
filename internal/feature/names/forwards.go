package names

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// probeTimeout is how long a command waits for a forward's server.
const probeTimeout = 2500 * time.Millisecond

// Why this machine cannot ask a server.
var (
	errNoMember = errors.New("it is no member")
	errNoRoute  = errors.New("no approved route leads to it")
	errDenied   = errors.New("the policy does not let this machine reach its port")
)

// A server is one of a forward's.
type server struct {
	domain string
	roster.Target
}

func serversOf(r *roster.Roster) (servers []server) {
	for _, domain := range slices.Sorted(maps.Keys(r.Forwards())) {
		for _, target := range r.Forwards()[domain] {
			servers = append(servers, server{domain, target})
		}
	}
	return servers
}

// failures holds why each server did not answer when it was last asked.
type failures struct {
	sync.Mutex
	last map[server]error
}

func (f *failures) note(s server, err error) {
	f.Lock()
	defer f.Unlock()
	if delete(f.last, s); err != nil {
		f.last[s] = err
	}
}

func (f *failures) of(s server) error {
	f.Lock()
	defer f.Unlock()
	return f.last[s]
}

func (f *failures) keep(servers []server) {
	f.Lock()
	defer f.Unlock()
	maps.DeleteFunc(f.last, func(s server, _ error) bool { return !slices.Contains(servers, s) })
}

// locate returns a server's address, or why it is no use to ask there.
func (s *Service) locate(r *roster.Roster, t roster.Target) (netip.AddrPort, error) {
	m, _ := r.ByName(t.Name)
	addr := netip.AddrPortFrom(cmp.Or(t.Addr, m.IPv4), cmp.Or(t.Port, dns.Port))
	if _, isMember := r.ByAddr(addr.Addr()); !isMember && (t.Name != "" || r.InRange(addr.Addr())) {
		return addr, errNoMember
	}
	_, err := s.dialerTo("udp", addr)
	if err != nil {
		_, err = s.dialerTo("tcp", addr)
	}
	return addr, err
}

// dialerTo goes by the machine's own network only to itself, and to a subnet of the
// session that it routes or ignores.
func (s *Service) dialerTo(network string, to netip.AddrPort) (dns.Dialer, error) {
	r, me, addr := s.Roster.Current(), ledger.Me(s.Roster), to.Addr()
	routes := func(m roster.Member) bool {
		return slices.ContainsFunc(r.Routes(m).Prefixes, func(p netip.Prefix) bool { return p.Contains(addr) && !r.InRange(addr) })
	}
	via, routed := s.Route(addr)
	service, err := policy.ParseService(fmt.Sprint(network, ":", to.Port()))
	carried, allowed := s.Rules().Reaches(me.ID, via, addr, service)
	switch {
	case err != nil:
		return nil, err
	case addr == me.IPv4 || addr == me.IPv6:
		return s.DialSelf, nil
	case routed && allowed:
		return s.DialTunnel, nil
	case routed && carried && !routes(me):
		return nil, errDenied
	case slices.ContainsFunc(r.Routers(), routes):
		return s.DialLAN, nil
	}
	return nil, errNoRoute
}

func (s *Service) dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	dial, err := s.dialerTo(network, to)
	if err != nil {
		return nil, err
	}
	return dial(ctx, network, to)
}

// askOffice asks the servers of a forward, and nobody else.
func (s *Service) askOffice(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	r := s.Roster.Current()
	domain := r.ForwardOf(dns.Name(query))
	var addrs []netip.AddrPort
	var unusable error
	for _, target := range r.Forwards()[domain] {
		if addr, err := s.locate(r, target); err == nil {
			addrs = append(addrs, addr)
		} else {
			unusable = fmt.Errorf("%s: %w", target, err)
		}
	}
	reply, err := dns.Forward(ctx, s.dial, slices.Repeat(addrs, 2), query) // a datagram may be lost
	if len(addrs) > 0 && !errors.Is(ctx.Err(), context.Canceled) {
		for _, target := range r.Forwards()[domain] {
			if asked := (server{domain, target}); !errors.Is(s.failures.of(asked), dns.ErrLoop) {
				s.failures.note(asked, err)
			}
		}
	}
	if err != nil {
		return nil, cmp.Or(unusable, err)
	}
	return reply, nil
}

// probe asks servers side by side, and notes how each fared.
func (s *Service) probe(ctx context.Context, r *roster.Roster, servers []server) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probing sync.WaitGroup
	for _, one := range servers {
		if addr, err := s.locate(r, one.Target); err == nil {
			probing.Go(func() { s.failures.note(one, dns.Probe(ctx, s.dial, addr, one.domain)) })
		}
	}
	probing.Wait()
}

// troubleWith says why a server is of no use here, as far as is known without asking it.
func (s *Service) troubleWith(r *roster.Roster, one server) (none doctor.Finding, found bool) {
	addr, err := s.locate(r, one.Target)
	fix := "Check that it runs and answers at that address, and then run `tunneld doctor`."
	switch err = cmp.Or(err, s.failures.of(one)); {
	case err == nil:
		return none, false
	case errors.Is(err, errNoMember):
		fix = fmt.Sprintf("An admin can name another with `tunneld dns forward %s SERVER`.", one.domain)
	case errors.Is(err, errNoRoute):
		fix = "Run `tunneld routes offer CIDR` on a member beside it, and `tunneld routes approve` on an admin."
	case errors.Is(err, errDenied):
		fix = fmt.Sprintf("An admin can allow udp:%d and tcp:%[1]d.", addr.Port())
	case errors.Is(err, dns.ErrLoop):
		fix = loopFix(one.domain) + " Then run `tunneld doctor`."
	case !r.InRange(addr.Addr()):
		fix += " If this machine is on the server's LAN, `tunneld routes ignore CIDR` has it ask there."
	}
	return doctor.Warn(doctor.TopicNames, fix, "Names under %s cannot be looked up at %s: %v.", one.domain, one.Target, err), true
}

func loopFix(domain string) string {
	return fmt.Sprintf("Have it answer for the whole domain, as with dnsmasq's --local=/%s/.", domain)
}

// unused says so if the machine's programs do not ask this name server.
func (s *Service) unused(domains ...string) (none doctor.Finding, found bool) {
	if len(domains) == 0 || s.Resolver == nil || s.Enabled() {
		return none, false
	}
	return doctor.Warn(doctor.TopicNames, "`sudo tunneld set --dns=true` has it use the session's forwards.",
		"With names turned off, this machine looks up %s at its own name server.", strings.Join(domains, ", ")), true
}

func (s *Service) forwardFindings(r *roster.Roster) (findings []doctor.Finding) {
	if finding, found := s.unused(slices.Sorted(maps.Keys(r.Forwards()))...); found {
		findings = append(findings, finding)
	}
	for _, one := range serversOf(r) {
		if finding, found := s.troubleWith(r, one); found {
			findings = append(findings, finding)
		}
	}
	return findings
}
