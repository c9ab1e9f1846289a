package firewall

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"tunneld/internal/underlay"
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
func buildChains(iface string, c Config, changed sysctls) []chain {
	forward := []rule{
		all(named(expr.MetaKeyIIFNAME, iface), tcpFlag(flagSYN), clampMSS()),
		all(named(expr.MetaKeyOIFNAME, iface), tcpFlag(flagSYN), clampMSS()),
	}
	chains := []chain{{
		"forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityMangle,
		append(forward, guard(changed)...),
	}}
	if c.forwards() {
		chains = append(chains, chain{
			"postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource,
			[]rule{all(named(expr.MetaKeyIIFNAME, iface), notNamed(expr.MetaKeyOIFNAME, iface), rule{&expr.Masq{}})},
		})
	}
	if c.Steer {
		chains = append(chains, steer(iface, c)...)
	}
	if c.Exit {
		chains = append(chains, holdLookups()...)
	}
	return chains
}

// holdLookups drops this machine's DNS while the exit's table leads nowhere. The
// LAN is exempt from that block, and a resolver which has lost our server would
// ask the LAN's. It needs no daemon: the kernel routes a packet again whenever a
// chain changes its mark, and drops it if that fails. The second chain so puts a
// survivor back on its own way.
func holdLookups() []chain {
	var rules []rule
	for _, proto := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		for _, port := range []uint16{portDNS, portDNSOverTLS} {
			rules = append(rules, all(toPort(proto, port), notNamed(expr.MetaKeyOIFNAME, "lo"),
				meta(expr.MetaKeyMARK), is(0), setMark(underlay.ExitMark)))
		}
	}
	unmark := []rule{all(meta(expr.MetaKeyMARK), is(underlay.ExitMark), setMark(0))}
	mangle := *nftables.ChainPriorityMangle
	return []chain{
		{"lookups", nftables.ChainTypeRoute, nftables.ChainHookOutput, new(mangle + 1), rules},
		{"lookups-passed", nftables.ChainTypeRoute, nftables.ChainHookOutput, new(mangle + 2), unmark},
	}
}

// guard lets the forwarding that we turned on carry members' connections, and
// nothing else.
func guard(changed sysctls) []rule {
	rules := []rule{
		all(meta(expr.MetaKeyIIFGROUP), is(linkGroup), verdict(expr.VerdictAccept)),
		all(meta(expr.MetaKeyOIFGROUP), is(linkGroup), state(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), verdict(expr.VerdictAccept)),
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		switch parts := strings.Split(name, "/"); {
		case name == forwardAll6:
			rules = append(rules, all(family(unix.NFPROTO_IPV6), verdict(expr.VerdictDrop)))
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
	fresh := all(state(expr.CtStateBitNEW), connMark(), is(0))
	keep := all(load(underlay.Mark), rule{&expr.Ct{Key: expr.CtKeyMARK, Register: register, SourceRegister: true}})
	restore := all(connMark(), is(underlay.Mark), setMark(underlay.Mark))

	// Conntrack calls a connection new when it first sees it, even halfway.
	inbound := all(fresh, notNamed(expr.MetaKeyIIFNAME, iface), toThisMachine())
	prerouting := []rule{all(inbound, tcpFlag(flagSYN), keep), all(inbound, notTCP(), keep)}
	if c.forwards() {
		for _, p := range c.Ranges {
			prerouting = append(prerouting, all(fresh, named(expr.MetaKeyIIFNAME, iface), from(p), keep))
		}
	}
	return []chain{
		{"prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle, append(prerouting, restore)},
		{
			"output", nftables.ChainTypeRoute, nftables.ChainHookOutput, nftables.ChainPriorityMangle,
			[]rule{all(meta(expr.MetaKeyMARK), is(underlay.Mark), keep), restore},
		},
	}
}
