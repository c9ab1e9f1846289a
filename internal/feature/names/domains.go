package names

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
)

// maxZones is how many reverse zones one network may stand for.
const maxZones = 16

// readDomains returns the domain that a person typed, or the reverse zones of a network.
func readDomains(text string) ([]string, error) {
	text = strings.TrimPrefix(roster.FoldDomain(text), "*.")
	prefix, err := netip.ParsePrefix(text)
	switch {
	case text == "" || text == "*" || err == nil && prefix.Bits() == 0:
		return nil, errors.New("that would take over every name; name one domain, such as corp.example, or use `tunneld exit-node`")
	case err != nil:
		text = strings.TrimPrefix(text, ".")
		return []string{text}, roster.CheckDomain(text)
	}
	zones := dns.ZonesOf(prefix)
	if len(zones) > maxZones {
		return nil, fmt.Errorf("%s takes %d reverse zones, and %d are the most; give the /%d that holds it", prefix, len(zones), maxZones, prefix.Bits()/8*8)
	}
	return zones, nil
}

// isShared reports whether a domain holds the names of everyone, not those of one organisation.
func isShared(domain string) bool {
	suffix, public := publicsuffix.PublicSuffix(domain)
	return public && suffix == domain && domain != "home.arpa" || domain == "local" || roster.InDomain(domain, "localhost")
}

func checkForward(r *roster.Roster, domain string) error {
	if isShared(domain) {
		return fmt.Errorf("%s would take over too much, since its names are not one office's; name a domain or a network, such as corp.example or 10.0.0.0/8", domain)
	}
	if slices.ContainsFunc(dns.ReverseZones(r), func(zone string) bool { return roster.InDomain(domain, zone) }) {
		return fmt.Errorf("that forward would loop, since %s lies in the session's own range, for which members answer themselves; name the office's network", domain)
	}
	return nil
}

func checkOwnDomain(r *roster.Roster, domain string) error {
	reverse := roster.InDomain(domain, "arpa") && !strings.HasSuffix(domain, ".home.arpa")
	if !strings.Contains(domain, ".") || isShared(domain) || reverse {
		return fmt.Errorf("%.80q would take over too much, since members would see no other name under it; choose one such as acme.internal or vpn.example.com", domain)
	}
	addrs := slices.Clone(r.HostAddrs())
	for _, server := range r.Servers() {
		addrs = slices.Concat(addrs, server.Addrs, server.TCP)
	}
	for _, addr := range addrs {
		if host, _, _ := net.SplitHostPort(addr); roster.InDomain(roster.FoldDomain(host), domain) {
			return fmt.Errorf("%s would hide %s, at which members find the session; choose a domain beside it, such as vpn.%[1]s", domain, host)
		}
	}
	return nil
}
