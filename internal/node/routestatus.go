package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/doctor"
	"tunneld/internal/firewall"
	"tunneld/internal/roster"
	"tunneld/punch"
)

// Routes lists every route that is offered or approved, and what this machine
// makes of it.
func (n *Node) Routes() api.Routing {
	r := n.ledger.current()
	view := routeView{core: n.core, roster: r, table: n.routing.tunnel.router.beyond.Load()}
	if n.Kernel != nil {
		view.own, _ = n.Kernel.OwnNetworks() // they win even if they cannot be named
	}
	routing := api.Routing{Routes: []api.RouteStatus{}, ExitNode: n.exitNode(r), Notices: n.routeNotices(r)}
	routers := routersOf(r)
	if me, ok := r.Member(n.self); ok && me.Offered.IsZero() && me.Approved.IsZero() {
		routers = append(routers, me) // for an offer that is on its way
	}
	for _, m := range routers {
		routing.Routes = append(routing.Routes, view.describe(m)...)
	}
	slices.SortStableFunc(routing.Routes, func(a, b api.RouteStatus) int { return a.Route.Network.Compare(b.Route.Network) })
	forward, _ := n.conflicts()
	for _, conflict := range forward {
		routing.Notices = append(routing.Notices, fmt.Sprintf("%s. To let it through, run: %s", conflict.Cause, conflict.Fix))
	}
	return routing
}

type routeView struct {
	*core
	roster *roster.Roster
	table  *routeTable
	own    []netip.Prefix
}

func (v routeView) describe(m roster.Member) (list []api.RouteStatus) {
	offered := m.Offered
	if m.ID == v.self {
		offered = *v.offered.Load()
	}
	var routes []api.Destination
	if offered.Exit || m.Offered.Exit || m.Approved.Exit {
		routes = append(routes, api.Destination{Exit: true})
	}
	prefixes := slices.Concat(offered.Prefixes, m.Offered.Prefixes, m.Approved.Prefixes)
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	for _, p := range slices.Compact(prefixes) {
		routes = append(routes, api.Destination{Network: p})
	}
	for _, d := range routes {
		s := api.RouteStatus{Route: d, Via: describeMember(v.roster, m), Offered: hasRoute(offered, d), Approved: hasRoute(m.Approved, d)}
		switch host := v.roster.Host().Name; {
		case s.Offered != hasRoute(m.Offered, d):
			s.Reason = fmt.Sprintf("the change has yet to reach %s, and will when that is online", host)
		case !s.Offered:
			s.Reason = fmt.Sprintf("not offered; run `tunneld routes offer %s` on %s", d, m.Name)
		case !s.Approved:
			s.Reason = fmt.Sprintf("not approved; run `tunneld routes approve %s %s` on %s", m.Name, d, host)
		case m.ID != v.self:
			s.Reason = v.whyUnused(m, d)
		}
		s.InUse = s.Reason == ""
		list = append(list, s)
	}
	return list
}

// whyUnused explains another member's route that is in force.
func (v routeView) whyUnused(m roster.Member, d api.Destination) string {
	if d.Exit {
		if v.table.exit == m.ID {
			return ""
		}
		return fmt.Sprintf("not chosen; run `tunneld exit-node %s`", m.Name)
	}
	s := v.table.subnets[d.Network]
	if s == nil {
		return "this machine routes it itself"
	}
	for _, own := range v.own {
		if own.Bits() <= d.Network.Bits() && own.Overlaps(d.Network) {
			return fmt.Sprintf("this machine's own network %s wins", own)
		}
	}
	if via, _ := v.roster.Member(s.via); via.ID != m.ID {
		return "on standby for " + via.Name
	}
	return ""
}

func (n *Node) exitNode(r *roster.Roster) *api.ExitNode {
	exit := DescribeExit(r, n.exit.current())
	switch {
	case exit == nil || exit.Problem != "":
	case !n.guard.filter.Rules().AllowsInternet(n.self):
		exit.Problem = "no rule of the policy lets this machine reach it"
	case n.transport.socket.Path(exit.ID).Kind == punch.Unreachable:
		exit.Problem = exit.Name + " does not answer"
	}
	return exit
}

// DescribeExit returns what the roster says of the chosen exit node, or nil if
// id is zero.
func DescribeExit(r *roster.Roster, id identity.ID) *api.ExitNode {
	if id == (identity.ID{}) {
		return nil
	}
	if m, ok := r.Member(id); ok {
		return &api.ExitNode{Member: describeMember(r, m), Problem: whyNoExit(r, m)}
	}
	name := id.Short()
	if removal, ok := r.Removal(id); ok {
		name = removal.Name
	}
	return &api.ExitNode{Member: api.Member{Name: name, ID: id}, Problem: name + " was removed from the session"}
}

// BlockedNotice tells the user that the choice of an exit node has cut the
// machine off, and why.
func BlockedNotice(problem string) string {
	return fmt.Sprintf("The internet is blocked, so that nothing goes around the exit node: %s. `sudo tunneld exit-node off` lifts the block.", problem)
}

func (n *Node) routeNotices(r *roster.Roster) (notices []string) {
	if exit := n.exitNode(r); exit != nil && exit.Problem != "" {
		notices = append(notices, BlockedNotice(exit.Problem))
	}
	if _, trouble := n.routing.state(); trouble != nil {
		notices = append(notices, fmt.Sprintf("Routes may not work: cannot %v.", trouble))
	}
	return notices
}

func (n *Node) reportRoutes(_ context.Context, status *api.Status) {
	r := n.ledger.current()
	status.ExitNode = n.exitNode(r)
	status.Notices = append(status.Notices, n.routeNotices(r)...)
}

// conflicts sorts the firewall rules that are in the way of what this machine
// forwards from those in the way of its own services.
func (n *Node) conflicts() (forward, input []firewall.Conflict) {
	if n.Kernel == nil {
		return nil, nil
	}
	plan, _ := n.routing.state()
	found, _ := n.Kernel.Conflicts() // a kernel without nftables has no rules to list
	for _, c := range found {
		if !c.Forwarded {
			input = append(input, c)
		} else if c.IPv4 && plan.Firewall.Forward4 || c.IPv6 && plan.Firewall.Forward6 {
			forward = append(forward, c)
		}
	}
	return forward, input
}

func (n *Node) checkRoutes(context.Context) (findings []api.Finding) {
	const topic = api.TopicRoutes
	r := n.ledger.current()
	if exit := n.exitNode(r); exit != nil && exit.Problem != "" {
		findings = append(findings, doctor.Fail(topic, "Choose another exit node, or run `sudo tunneld exit-node off`.",
			"The internet is blocked: %s.", exit.Problem))
	}
	if _, trouble := n.routing.state(); trouble != nil {
		findings = append(findings, doctor.Fail(topic,
			"Routes need a kernel with nftables, connection tracking and policy routing, and a /proc/sys/net that the daemon may write.",
			"The daemon cannot %v.", trouble))
	}
	forward, input := n.conflicts()
	for _, conflict := range input {
		findings = append(findings, doctor.Warn(topic, "To leave that to the session's policy, run: "+conflict.Fix, "%s.", conflict.Cause))
	}
	for _, conflict := range forward {
		findings = append(findings, doctor.Fail(topic, "Run: "+conflict.Fix, "%s.", conflict.Cause))
	}
	if served := n.served(r); findings == nil && !served.IsZero() {
		findings = append(findings, doctor.OK(topic, "This machine routes %s, and no nftables rule is in the way.", served))
	}
	return findings
}
