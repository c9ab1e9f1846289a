package firewall

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// linkGroup is the interface group of every tunneld that forwards.
const linkGroup = 6107

const portDNS, portDNSOverTLS = 53, 853

type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority *nftables.ChainPriority
	rules    []rule
}

// buildChains returns the table for c, given the sysctls that we have changed.
func buildChains(iface string, c Config, m machine, changed sysctls) []chain {
	clamp := []rule{
		all(named(expr.MetaKeyIIFNAME, iface), tcpFlag(flagSYN), clampMSS()),
		all(named(expr.MetaKeyOIFNAME, iface), tcpFlag(flagSYN), clampMSS()),
	}
	chains := []chain{{
		name: "forward", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookForward, priority: nftables.ChainPriorityMangle,
		rules: slices.Concat(clamp, m.spareBridged(), admitSites(iface, c, m), guard(iface, changed)),
	}}
	if c.forwards() {
		chains = append(chains, chain{
			name: "postrouting", kind: nftables.ChainTypeNAT, hook: nftables.ChainHookPostrouting, priority: nftables.ChainPriorityNATSource,
			rules: []rule{all(named(expr.MetaKeyIIFNAME, iface), notNamed(expr.MetaKeyOIFNAME, iface), rule{&expr.Masq{}})},
		})
	}
	chains = slices.Concat(chains, mapSubnets(iface, c.Mapped), keepSources(iface, c))
	if c.Steer {
		chains = append(chains, steer(iface, c)...)
	}
	if c.Exit {
		chains = append(chains, holdLookups(iface, m)...)
	}
	return chains
}

// holdLookups refuses the DNS that this machine, or a container on it, would send
// to a LAN, which the exit's routes do not cover. It needs no daemon. A lookup
// that NAT has sent elsewhere, as to the daemon or to a cluster's server, passes.
func holdLookups(iface string, m machine) []chain {
	accept := verdict(expr.VerdictAccept)
	rules := []rule{all(marked(), accept), all(named(expr.MetaKeyOIFNAME, iface), accept), all(redirected(), accept)}
	for _, link := range m.inner {
		if link != iface {
			rules = append(rules, all(named(expr.MetaKeyOIFNAME, link), accept))
		}
	}
	for _, port := range []uint16{portDNS, portDNSOverTLS} {
		rules = append(rules,
			all(toPort(unix.IPPROTO_UDP, port), rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}),
			all(toPort(unix.IPPROTO_TCP, port), rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}))
	}
	return []chain{
		{name: "lookups", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookOutput, priority: nftables.ChainPriorityFilter, rules: rules},
		{
			name: "forwarded-lookups", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookForward, priority: nftables.ChainPriorityFilter,
			rules: slices.Concat(m.spareBridged(), []rule{all(named(expr.MetaKeyIIFNAME, iface), accept)}, rules),
		},
	}
}

// guard lets the forwarding that we turned on carry members' connections, and
// nothing else. What enters another daemon's tunnel, as from its site, is for that one to judge.
func guard(iface string, changed sysctls) []rule {
	rules := []rule{
		all(meta(expr.MetaKeyIIFGROUP), is(linkGroup), verdict(expr.VerdictAccept)),
		all(meta(expr.MetaKeyOIFGROUP), is(linkGroup), state(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), verdict(expr.VerdictAccept)),
		all(meta(expr.MetaKeyOIFGROUP), is(linkGroup), notNamed(expr.MetaKeyOIFNAME, iface), verdict(expr.VerdictAccept)),
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		switch parts := strings.Split(name, "/"); {
		case name == forwardAll6:
			rules = append(rules, all(family(unix.NFPROTO_IPV6), verdict(expr.VerdictDrop)))
		case name == witness6:
		case strings.HasSuffix(name, "/forwarding"):
			rules = append(rules, all(family(unix.NFPROTO_IPV4), named(expr.MetaKeyIIFNAME, parts[2]), verdict(expr.VerdictDrop)))
		case strings.HasSuffix(name, "/force_forwarding"):
			rules = append(rules, all(family(unix.NFPROTO_IPV6), named(expr.MetaKeyIIFNAME, parts[2]), verdict(expr.VerdictDrop)))
		}
	}
	return rules
}

// steer marks the connections that must stay with the main routing table: the
// daemon's own, those that others open to this machine from outside the tunnel,
// and those that it forwards for members. Their packets carry the mark both
// ways, which also takes them past strict rp_filter.
func steer(iface string, c Config) []chain {
	keep, restore := markConn(), all(connMarked(), markPacket())

	// Conntrack takes whoever it first sees for the opener, even halfway.
	inbound := all(fromOpener(), notNamed(expr.MetaKeyIIFNAME, iface))
	prerouting := []rule{
		all(restore, verdict(expr.VerdictAccept)),
		all(inbound, tcpFlag(flagSYN), toThisMachine(), keep),
		all(inbound, notTCP(), toThisMachine(), keep),
	}
	if c.forwards() {
		for _, p := range c.Ranges {
			prerouting = append(prerouting, all(fromOpener(), named(expr.MetaKeyIIFNAME, iface), from(p), keep))
		}
	}
	return []chain{
		{
			name: "prerouting", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookPrerouting, priority: nftables.ChainPriorityMangle,
			rules: append(prerouting, restore),
		},
		{
			name: "output", kind: nftables.ChainTypeRoute, hook: nftables.ChainHookOutput, priority: nftables.ChainPriorityMangle,
			rules: []rule{all(marked(), keep), restore},
		},
	}
}
