package tun

import (
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Blocked reports whether some owner's Routes.Block is in force, with no Default
// ahead of it. It needs no privilege.
func Blocked() bool {
	rules, _ := listRules(netlink.FAMILY_V4)
	return slices.ContainsFunc(rules, func(rule netlink.Rule) bool {
		if rule.Priority != exitPriority {
			return false
		}
		routes, _ := table{number: rule.Table}.list()
		return len(routes) > 0 && !slices.ContainsFunc(routes, func(r route) bool { return r.kind == unix.RTN_UNICAST })
	})
}
