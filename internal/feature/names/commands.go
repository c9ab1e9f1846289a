package names

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

// AddRecord makes a name lead to targets, in place of any earlier ones.
func (s *Service) AddRecord(ctx context.Context, signer access.Raiser, req api.DNSRequest) (api.DNS, error) {
	return s.change(ctx, signer, "dns add", req.Force, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetRecord(key, req.Name, req.Targets, time.Now())
	})
}

// AddForward sends a domain to servers. It takes one that does not answer, whose route may come later.
func (s *Service) AddForward(ctx context.Context, signer access.Raiser, req api.DNSRequest) (api.DNS, error) {
	domains, err := readDomains(req.Name)
	if err != nil {
		return api.DNS{}, err
	}
	edit := func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		for _, domain := range domains {
			if err := checkForward(r, domain); err != nil {
				return nil, err
			}
		}
		return r.SetForward(key, domains, req.Targets, time.Now())
	}
	// An edit that fails here fails again below, with the right words for who may make it.
	if targets, err := s.Roster.Current().ReadServers(req.Targets); err == nil && checkForward(s.Roster.Current(), domains[0]) == nil {
		if err := s.refuseLoops(ctx, domains[0], targets); err != nil {
			return api.DNS{}, err
		}
	}
	return s.change(ctx, signer, "dns forward", req.Force, edit)
}

func (s *Service) refuseLoops(ctx context.Context, domain string, targets []roster.Target) error {
	var servers []server
	for _, target := range targets {
		servers = append(servers, server{domain, target})
	}
	s.probe(ctx, s.Roster.Current(), servers)
	for _, one := range servers {
		if err := s.failures.of(one); errors.Is(err, dns.ErrLoop) {
			return fmt.Errorf("%s will not do for %s: %w. %s", one.Target, domain, err, loopFix(domain))
		}
	}
	return nil
}

// Remove removes a record, or else a forward.
func (s *Service) Remove(ctx context.Context, signer access.Raiser, req api.DNSRequest) (api.DNS, error) {
	return s.change(ctx, signer, "dns remove", false, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		domains, _ := readDomains(req.Name) // what is no domain is not forwarded
		name, _ := r.Relative(req.Name)
		switch {
		case r.Records()[name] != nil && r.Forwards()[name] == nil, r.Records()[name] != nil && name != roster.FoldDomain(req.Name):
			return r.RemoveRecord(key, name, time.Now())
		case slices.ContainsFunc(domains, func(domain string) bool { return r.Forwards()[domain] != nil }):
			return r.RemoveForward(key, domains, time.Now())
		}
		return nil, fmt.Errorf("no record or forward is named %.80q; `tunneld dns` lists them", req.Name)
	})
}

// SetDomain moves members' names and the records to another domain.
func (s *Service) SetDomain(ctx context.Context, signer access.Raiser, req api.DNSRequest) (api.DNS, error) {
	domain := roster.FoldDomain(req.Name)
	if r := s.Roster.Current(); domain == r.Domain() { // which needs no level
		return s.List(), nil
	}
	return s.change(ctx, signer, "dns domain", req.Force, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if err := checkOwnDomain(r, domain); err != nil {
			return nil, err
		}
		return r.SetDomain(key, domain, time.Now())
	})
}

func (s *Service) change(ctx context.Context, signer access.Raiser, command string, force bool, edit authority.Edit) (api.DNS, error) {
	if err := signer.ChangeAtLevel2(ctx, command, force, edit); err != nil {
		return api.DNS{}, err
	}
	s.Await()
	return s.List(), nil
}

// List is [List], with what keeps each forward from working on this machine.
func (s *Service) List() api.DNS {
	r := s.Roster.Current()
	list := List(r)
	for i := range list.Forwards {
		forward := &list.Forwards[i]
		if finding, found := s.unused(forward.Domain); found {
			forward.Problem = finding.Text + " " + finding.Fix
		}
		for _, target := range r.Forwards()[forward.Domain] {
			if finding, found := s.troubleWith(r, server{forward.Domain, target}); found {
				forward.Problem = finding.Text + " " + finding.Fix
			}
		}
	}
	return list
}

// List describes a session's own names.
func List(r *roster.Roster) api.DNS {
	list := api.DNS{Domain: r.Domain(), NameServer: r.NameServer(), Records: []api.DNSRecord{}, Forwards: []api.DNSForward{}}
	for _, name := range slices.Sorted(maps.Keys(r.Records())) {
		record := api.DNSRecord{Name: name, Targets: roster.Spell(r.Records()[name])}
		if meaning, _ := r.Meaning(name); meaning.IsZero() {
			record.Problem = fmt.Sprintf("%s leads nowhere, since its target is gone or leads back to it. An admin can run `tunneld dns add %[1]s TARGET`.", name)
		}
		list.Records = append(list.Records, record)
	}
	for _, domain := range slices.Sorted(maps.Keys(r.Forwards())) {
		list.Forwards = append(list.Forwards, api.DNSForward{Domain: domain, Servers: roster.Spell(r.Forwards()[domain])})
	}
	return list
}
