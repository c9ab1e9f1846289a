package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
	"tunneld/punch"
)

// Routes lists every route that is offered or approved, and what this machine
// makes of it.
func (rt *Service) Routes() api.Routing {
	r := rt.Roster.Current()
	view := routeView{Service: rt, roster: r, table: rt.Router.beyond.Load()}
	if len(view.table.byPeer) > 0 {
		view.peers = rt.Peers(rt.Tasks.Context())
	}
	if rt.Kernel != nil {
		view.own, _ = rt.Kernel.OwnNetworks() // they win even if they cannot be named
	}
	routing := api.Routing{Routes: []api.RouteStatus{}, ExitNode: rt.exitNode(r), Notices: rt.routeNotices(r)}
	routers := r.Routers()
	if me, ok := r.Member(rt.Roster.Self()); ok && me.Offered.IsZero() && me.Approved.IsZero() {
		routers = append(routers, me) // for an offer that is on its way
	}
	for _, m := range routers {
		routing.Routes = append(routing.Routes, view.describe(m)...)
	}
	slices.SortStableFunc(routing.Routes, func(a, b api.RouteStatus) int { return a.Route.Network.Compare(b.Route.Network) })
	forward, _ := rt.conflicts()
	for _, conflict := range forward {
		routing.Notices = append(routing.Notices, fmt.Sprintf("%s. To let it through, run: %s", conflict.Cause, conflict.Fix))
	}
	return routing
}

type routeView struct {
	*Service
	roster *roster.Roster
	table  *routeTable
	own    []netip.Prefix
	peers  []api.Peer // by name
}

func (v routeView) describe(m roster.Member) (list []api.RouteStatus) {
	offered := offer{Routes: m.Offered}
	if m.ID == v.Roster.Self() {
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
		s := api.RouteStatus{Route: d, Via: status.Member(v.roster, m), Offered: hasRoute(offered.Routes, d), Approved: hasRoute(m.Approved, d)}
		s.NoNAT, s.Real = slices.Contains(offered.NoNAT, d.Network), offered.mapped[d.Network]
		switch host := v.roster.AdminNames(roster.RoleFull); {
		case s.Offered != hasRoute(m.Offered, d) || s.NoNAT != slices.Contains(m.Offered.NoNAT, d.Network):
			s.Reason = fmt.Sprintf("the change has yet to reach %s, and will when that is online", host)
		case !s.Offered:
			s.Reason = fmt.Sprintf("not offered; run `tunneld routes offer %s` on %s", d, m.Name)
		case !s.Approved:
			s.Reason = fmt.Sprintf("not approved; run `tunneld routes approve %s %s` on %s", m.Name, d, host)
		case m.ID != v.Roster.Self():
			s.Reason = v.whyUnused(m, d)
		case v.attachments.of(v.Roster.Self(), d.Network) == lans.Detached:
			s.Reason = "this machine has lost its link to that network"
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
			return v.whyDead(m, d)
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
	via, _ := v.roster.Member(s.via)
	switch why := v.whyDead(m, d); {
	case via.ID == m.ID:
		return why
	case why != "":
		return fmt.Sprintf("%s, so it goes by %s", why, via.Name)
	}
	return "on standby for " + via.Name
}

// whyDead returns "" unless m is known to be unable to carry d.
func (v routeView) whyDead(m roster.Member, d api.Destination) string {
	peer, listed := status.PeerNamed(v.peers, m.Name)
	switch {
	case listed && peer.Inactive != "":
		return m.Name + " has no access"
	case listed && peer.Path == api.PathUnreachable:
		return m.Name + " does not answer"
	case listed && !peer.Online:
		return m.Name + " is not online"
	case v.attachments.of(m.ID, d.Network) == lans.Detached:
		return m.Name + " has lost its link to that network"
	}
	return ""
}

func (rt *Service) exitNode(r *roster.Roster) *api.ExitNode {
	exit := DescribeExit(r, rt.Exit.Get())
	switch why := cmp.Or(r.WhyInactive(rt.Roster.Self(), time.Now()), r.WhyInactive(rt.Exit.Get(), time.Now())); {
	case exit == nil || exit.Problem != "":
	case why != nil:
		exit.Problem = why.Error()
	case !rt.Rules().AllowsInternet(rt.Roster.Self()):
		exit.Problem = "no rule of the policy lets this machine reach it"
	case rt.Paths.Path(exit.ID).Kind == punch.Unreachable:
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
		return &api.ExitNode{Member: status.Member(r, m), Problem: whyNoExit(r, m)}
	}
	name := id.Short()
	if removal, ok := r.Removal(id); ok {
		name = removal.Name
	}
	return &api.ExitNode{Member: api.Member{Name: name, ID: id}, Problem: name + " was removed from the session"}
}
