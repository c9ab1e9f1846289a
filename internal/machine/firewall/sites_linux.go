package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// sites returns the subnets that have no NAT.
func (c Config) sites() (sites []netip.Prefix) {
	for _, s := range c.Subnets {
		if s.NoNAT {
			sites = append(sites, s.Prefix)
		}
	}
	return sites
}

// admitSites forwards into the tunnel all that a site sends, and nothing that claims its
// addresses on another link. It asks nothing of conntrack, which on a standby may
// have seen only half of a connection.
func admitSites(iface string, c Config, m machine) (rules []rule) {
	var impostors []rule
	for _, site := range c.sites() {
		entering := all(named(expr.MetaKeyOIFNAME, iface), from(site))
		for _, link := range m.siteLinks[site] {
			rules = append(rules, all(entering, meta(expr.MetaKeyIIF), is(uint32(link)), verdict(expr.VerdictAccept)))
		}
		impostors = append(impostors, all(entering, verdict(expr.VerdictDrop)))
	}
	return append(rules, impostors...)
}

// keepSources translates the source of a site's connections to itself. A connection is
// translated only once, so that forestalls our own masquerade, and any other program's.
func keepSources(iface string, c Config) []chain {
	if c.sites() == nil {
		return nil
	}
	afterMapping := new(*nftables.ChainPriorityNATSource - 1)
	kept := chain{name: "sites", kind: nftables.ChainTypeNAT, hook: nftables.ChainHookPostrouting, priority: afterMapping}
	narrowestFirst := func(a, b Subnet) int { return b.Prefix.Bits() - a.Prefix.Bits() }
	for _, s := range slices.SortedStableFunc(slices.Values(c.Subnets), narrowestFirst) {
		arriving, v := all(named(expr.MetaKeyIIFNAME, iface), to(s.Prefix)), versionOf(s.Prefix)
		if !s.NoNAT {
			kept.rules = append(kept.rules, all(arriving, verdict(expr.VerdictAccept)))
			continue
		}
		keep := all(payload(expr.PayloadBaseNetworkHeader, v.source, int(v.addr.Bytes)),
			rule{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(v.proto), RegAddrMin: register}})
		kept.rules = append(kept.rules, all(arriving, keep), all(named(expr.MetaKeyOIFNAME, iface), from(s.Prefix), keep))
	}
	return []chain{kept}
}
