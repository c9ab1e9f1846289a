package tun

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/underlay"
)

// The priorities of our rules. Every tunneld on the machine shares those at the
// first, and the last to need them removes them.
const (
	sharedPriority = 6107 + iota // what stays with the main table
	subnetPriority
	exitPriority
)

// probePriority is that of the rule by which the firewall asks an exit's table
// whether it still leads into the tunnel.
const probePriority = sharedPriority - 1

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

// setRules leads unmarked packets to t, or stops doing so.
func (t table) setRules(wanted bool) error {
	for _, family := range families {
		rules, err := listRules(family)
		if err != nil {
			return err
		}
		present := slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Table == t.number && r.Priority == t.priority })
		sparesLAN := slices.ContainsFunc(rules, func(r netlink.Rule) bool {
			return r.Priority == sharedPriority && r.SuppressPrefixlen == widestNetwork-1
		})
		switch {
		case wanted && (!present || !sparesLAN):
			err = t.addRules(family)
		case present && !wanted:
			err = t.deleteRules(family)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t table) addRules(family int) error {
	// The kernel itself lets the LAN win, so that holds through every change of
	// network, and with no daemon running.
	lan := newRule(family, sharedPriority, unix.RT_TABLE_MAIN)
	lan.SuppressPrefixlen = widestNetwork - 1
	ours := newRule(family, t.priority, t.number)
	ours.Mark, ours.Invert = underlay.Mark, true
	return errors.Join(addRule(lan), spareSessions(family), t.addProbeRule(family), addRule(ours))
}

func (t table) addProbeRule(family int) error {
	if t.priority != exitPriority {
		return nil
	}
	probe := newRule(family, probePriority, t.number)
	probe.Mark = underlay.ExitMark
	return addRule(probe)
}

func (t table) deleteRules(family int) error {
	err := netlink.RuleDel(newRule(family, probePriority, t.number))
	if errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return errors.Join(err, netlink.RuleDel(newRule(family, t.priority, t.number)))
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
		if slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Priority == subnetPriority || r.Priority == exitPriority }) {
			continue
		}
		for _, r := range rules {
			if r.Priority != sharedPriority || r.Protocol != unix.RTPROT_KERNEL {
				continue
			}
			if err := netlink.RuleDel(newRule(family, sharedPriority, unix.RT_TABLE_MAIN)); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("remove a routing rule: %w", err)
			}
		}
	}
	return nil
}
