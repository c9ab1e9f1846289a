package names

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"tunneld/identity"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
)

// Resolve is for a proxy, and returns at least one address. With an exit node chosen, no name is
// looked up on this machine.
func (s *Service) Resolve(ctx context.Context, host string) (addrs []netip.Addr, err error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	r := s.live()
	name, ours := r.Relative(host)
	if m, ok := r.ByName(name); ok {
		return []netip.Addr{m.IPv4}, nil
	}
	// As with a search list, a name with a dot is first tried as it is.
	if !ours && strings.Contains(name, ".") {
		addrs, err = s.resolveForeign(ctx, name)
	}
	if len(addrs) == 0 {
		if meaning, _ := r.Meaning(name); meaning.Outside != "" {
			addrs, err = s.resolveForeign(ctx, meaning.Outside)
		} else {
			addrs = addrsOf(meaning)
		}
	}
	switch {
	case len(addrs) > 0:
		return addrs, nil
	case err != nil:
		return nil, fmt.Errorf("%w: %w", syscall.ENETUNREACH, err)
	}
	return nil, fmt.Errorf("%w %.80q: `tunneld members` and `tunneld dns` list the names, and the internet takes an exit node", dns.ErrUnknownName, host)
}

func (s *Service) resolveForeign(ctx context.Context, name string) (addrs []netip.Addr, err error) {
	switch domain := s.Roster.Current().ForwardOf(name); {
	case domain != "":
		if addrs, err = dns.Addrs(ctx, s.viaOffice, name); err != nil {
			return nil, fmt.Errorf("the server of %s did not look up %.80q: %w", domain, name, err)
		}
	case s.Exit.Get() != identity.ID{}:
		if addrs, err = dns.Addrs(ctx, s.askExit, name); err != nil {
			return nil, fmt.Errorf("the exit node did not look up %.80q: %w", name, err)
		}
	case s.HasSubnets():
		ctx, cancel := context.WithTimeout(ctx, dns.Timeout)
		defer cancel()
		addrs, _ = s.Lookup(ctx, name) // any failure leaves the name unknown
	}
	return addrs, nil
}

// addrsOf puts IPv4 first.
func addrsOf(meaning roster.Meaning) []netip.Addr {
	addrs := meaning.Addresses()
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs
}
