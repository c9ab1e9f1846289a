package routing

import (
	"fmt"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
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
	routing := api.Routing{Routes: []api.RouteStatus{}, ExitNode: rt.exitNode(r), Choices: rt.describeChoices(r)}
	routing.Notices = append(rt.routeNotices(r), doctor.Notices(append(rt.checkChoices(r), rt.checkSites(r)...))...)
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
		s := api.RouteStatus{Route: d, Via: status.Member(v.roster, m), Offered: hasRoute(offered.Routes, d), Approved: isApproved(v.roster, m, d)}
		s.ApprovedByTag = approvingTag(v.roster, m, d)
		s.NoNAT = slices.Contains(offered.NoNAT, d.Network)
		if m.ID == v.Roster.Self() {
			if s.Real = offered.Mapped[d.Network]; s.NoNAT {
				s.ReturnRoutes = v.returnRoutes(v.roster, d.Network)
			}
		}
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
	switch ignored, is := v.choices.Load().ignoring(d.Network); {
	case is:
		return fmt.Sprintf("ignored; `tunneld routes reset %s` undoes that", ignored)
	case s == nil:
		return "this machine routes it itself"
	case s.pinned && s.via == m.ID:
		return v.whyDead(m, d)
	case s.pinned:
		return fmt.Sprintf("another router is chosen; `tunneld routes reset %s` undoes that", d)
	}
	for _, own := range v.own {
		if covers(own, d.Network) && !around(v.table.pinned, d.Network).IsValid() {
			return fmt.Sprintf("this machine's own network %s wins; `tunneld routes use %s via %s` overrules it", own, d, m.Name)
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
	case listed && !peer.Online && !peer.Unknown:
		return m.Name + " is not online"
	case v.attachments.of(m.ID, d.Network) == lans.Detached:
		return m.Name + " has lost its link to that network"
	}
	return ""
}
