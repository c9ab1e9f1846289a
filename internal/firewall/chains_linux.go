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
	return chains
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
	restore := all(connMark(), is(underlay.Mark), load(underlay.Mark),
		rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true}})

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
