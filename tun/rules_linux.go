package tun

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/base/fwmark"
	"tunneld/internal/machine/underlay"
)

// The priorities of our rules. Every tunneld on the machine shares those that lead
// to the main table, and the last to need them removes them.
const (
	sourcePriority = 6105 + iota // what stays with the main table despite Routes.Chosen
	chosenPriority
	sharedPriority // what stays with it despite the rest
	subnetPriority
	exitPriority
)

// maxSparedPorts bounds the rules that spareSessions adds for one family.
const maxSparedPorts = 64

// newRule returns a rule of protocol "kernel", the only kind that
// systemd-networkd does not remove as foreign.
func newRule(family, priority, table int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table, rule.Protocol = family, priority, table, unix.RTPROT_KERNEL
	return rule
}

func listRules(family int) ([]netlink.Rule, error) {
	rules, err := underlay.Dump(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	if lacksIPv6(err) {
		return nil, nil
	}
	return rules, err
}

func addRule(rule *netlink.Rule) error {
	err := netlink.RuleAdd(rule)
	if err == nil || errors.Is(err, unix.EEXIST) || rule.Family == netlink.FAMILY_V6 && errors.Is(err, unix.EAFNOSUPPORT) {
		return nil
	}
	return fmt.Errorf("add a routing rule: %w", err)
}

func deleteRule(rule *netlink.Rule) error {
	if err := netlink.RuleDel(rule); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove a routing rule: %w", err)
	}
	return nil
}

// setRules leads unmarked packets to t, or stops doing so.
func (t table) setRules(wanted bool) error {
	for _, family := range families {
		rules, err := listRules(family)
		if err != nil {
			return err
		}
		ours := t.rule(family)
		stale := slices.DeleteFunc(slices.Clone(rules), func(r netlink.Rule) bool { return r.Table != t.number || wanted && sameRule(r, *ours) })
		present := slices.ContainsFunc(rules, func(r netlink.Rule) bool { return sameRule(r, *ours) })
		sparesLAN := slices.ContainsFunc(rules, func(r netlink.Rule) bool {
			return r.Priority == sharedPriority && r.SuppressPrefixlen == widestNetwork-1
		})
		if wanted && (!present || !sparesLAN) {
			if err := errors.Join(spareLAN(family), spareSessions(family), addRule(ours)); err != nil {
				return err
			}
		}
		// Rules for another mark, or of an earlier release, go only now that ours holds.
		for _, r := range stale {
			old := newRule(family, r.Priority, t.number)
			old.Mark, old.Mask = r.Mark, r.Mask
			if err := deleteRule(old); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t table) rule(family int) *netlink.Rule {
	rule, mark := newRule(family, t.priority, t.number), uint32(fwmark.Current())
	rule.Mark, rule.Mask, rule.Invert = mark, &mark, true
	return rule
}

func sameRule(a, b netlink.Rule) bool {
	return a.Table == b.Table && a.Priority == b.Priority && a.Mark == b.Mark && reflect.DeepEqual(a.Mask, b.Mask)
}

// spareLAN has the kernel itself let the LAN win, so that holds through every
// change of network, and with no daemon running.
func spareLAN(family int) error {
	lan := newRule(family, sharedPriority, unix.RT_TABLE_MAIN)
	lan.SuppressPrefixlen = widestNetwork - 1
	return addRule(lan)
}

// spareSessions keeps the TCP ports that are serving someone on the main table.
// The firewall marks inbound connections as they open, which is too late for
// the SSH session in which the exit node is being chosen.
func spareSessions(family int) error {
	// A kernel without socket diagnostics has those sessions cut, and no worse.
	sockets, _ := netlink.SocketDiagTCP(uint8(family))
	if family == netlink.FAMILY_V4 {
		dualStack, _ := netlink.SocketDiagTCP(unix.AF_INET6)
		sockets = append(sockets, dualStack...)
	}
	listening := make(map[uint16]bool)
	for _, s := range sockets {
		if s.State == netlink.TCP_LISTEN {
			listening[s.ID.SourcePort] = true
		}
	}
	spared := 0
	for _, s := range sockets {
		port := s.ID.SourcePort
		if s.State != netlink.TCP_ESTABLISHED || !listening[port] || s.ID.Source.IsLoopback() || spared == maxSparedPorts {
			continue
		}
		delete(listening, port)
		spared++
		rule := newRule(family, sharedPriority, unix.RT_TABLE_MAIN)
		rule.IPProto, rule.Sport = unix.IPPROTO_TCP, netlink.NewRulePortRange(port, port)
		if err := addRule(rule); err != nil {
			return err
		}
	}
	return nil
}

// dropSharedRules removes the shared rules if no tunneld has a table in use.
func dropSharedRules() error {
	for _, family := range families {
		rules, err := listRules(family)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(rules, func(r netlink.Rule) bool {
			return r.Priority == chosenPriority || r.Priority == subnetPriority || r.Priority == exitPriority
		}) {
			continue
		}
		for _, r := range rules {
			if r.Priority != sharedPriority || r.Protocol != unix.RTPROT_KERNEL {
				continue
			}
			if err := deleteRule(newRule(family, sharedPriority, unix.RT_TABLE_MAIN)); err != nil {
				return err
			}
		}
	}
	return nil
}
