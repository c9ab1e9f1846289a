package routing

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// answerTime is how long a site has to answer a flow.
const answerTime = 500 * time.Millisecond

// A wayBack is the route that a site needs to one network beyond the tunnel.
type wayBack struct{ site, to netip.Prefix }

// evidence is what the remembered flows say of a wayBack.
type evidence struct {
	heard      time.Time       // when the latest flow began in which the site has spoken
	unanswered policy.SiteFlow // the latest that it has not answered
}

// checkReturns goes by the traffic that has passed. The route may be on any gateway of the
// LAN or on each of its machines, so there is no one machine to ask.
func (rt *Service) checkReturns() []doctor.Finding {
	r, flows := rt.Roster.Current(), rt.Traffic.SiteFlows()
	return append(rt.checkUnanswered(r, flows), rt.checkQuiet(r, flows)...)
}

func (rt *Service) checkUnanswered(r *roster.Roster, flows []policy.SiteFlow) (findings []doctor.Finding) {
	networks := r.Ranges()
	for _, m := range r.Routers() {
		networks = slices.Concat(networks, r.Routes(m).NoNAT)
	}
	ways := make(map[wayBack]evidence)
	for _, f := range flows {
		way := wayBack{f.Site, around(networks, netip.PrefixFrom(f.Other, f.Other.BitLen()))}
		e := ways[way]
		switch {
		case f.Heard && f.Began.After(e.heard):
			e.heard = f.Began
		case !f.Heard && !f.Opened && f.TwoWay && time.Since(f.Began) >= answerTime && f.Began.After(e.unanswered.Began):
			e.unanswered = f
		}
		ways[way] = e
	}
	inOrder := func(a, b wayBack) int { return cmp.Or(a.site.Compare(b.site), a.to.Compare(b.to)) }
	for _, way := range slices.SortedFunc(maps.Keys(ways), inOrder) {
		if e := ways[way]; e.unanswered.Began.After(e.heard) {
			findings = append(findings, rt.explainSilence(r, way, e))
		}
	}
	return findings
}

// explainSilence fails only on a site's one router, and only if the site has not spoken at all.
func (rt *Service) explainSilence(r *roster.Roster, way wayBack, e evidence) doctor.Finding {
	routers, judge := routersOf(r, way.site), doctor.Warn
	fix := fmt.Sprintf("Give that LAN's gateway a static route to %s via %s; `tunneld routes` there prints it.", way.to, strings.Join(routers, " or "))
	if slices.Contains(rt.served(r).NoNAT, way.site) {
		fix = addRoutes([]api.StaticRoute{{To: way.to, Via: rt.addressOn(rt.offered.Load().real(way.site))}})
		if len(routers) == 1 && e.heard.IsZero() {
			judge = doctor.Fail
		}
	}
	return judge(doctor.TopicRoutes, fix, "%s has not answered %s. Unless it is off or has a firewall, %s, which has no NAT, lacks its return route to %s.",
		e.unanswered.Inside, e.unanswered.Other, way.site, way.to)
}

// unproven returns this machine's sites that have sent nothing since the daemon started. It
// must be called more often than the filter forgets a flow.
func (rt *Service) unproven(r *roster.Roster) []netip.Prefix {
	flows := sync.OnceValue(rt.Traffic.SiteFlows)
	return slices.DeleteFunc(rt.served(r).NoNAT, func(site netip.Prefix) bool {
		_, proven := rt.proven.Load(site)
		if !proven && slices.ContainsFunc(flows(), func(f policy.SiteFlow) bool { return f.Site == site && f.Heard }) {
			proven = true
			rt.proven.Store(site, true)
		}
		return proven
	})
}

// checkQuiet finds this machine's sites that have sent nothing, or opened nothing.
func (rt *Service) checkQuiet(r *roster.Roster, flows []policy.SiteFlow) (findings []doctor.Finding) {
	sites := rt.served(r).NoNAT
	for _, site := range rt.unproven(r) {
		if len(routersOf(r, site)) == 1 && !slices.ContainsFunc(flows, func(f policy.SiteFlow) bool { return f.Site == site }) {
			findings = append(findings, doctor.Warn(doctor.TopicRoutes, addRoutes(rt.returnRoutes(r, site)),
				"Nothing has yet come from %s, which has no NAT. Unless it has been idle since the daemon started, it lacks its return routes.", site))
		}
	}
	if len(sites) == 0 || slices.ContainsFunc(flows, func(f policy.SiteFlow) bool { return f.Opened && slices.Contains(sites, f.Site) }) {
		return findings
	}
	for _, c := range rt.allConflicts() {
		if c.FromSite {
			findings = append(findings, doctor.Warn(doctor.TopicRoutes, "To leave that to the session's policy, run: "+c.Fix, "%s.", c.Cause))
		}
	}
	return findings
}

func addRoutes(routes []api.StaticRoute) string {
	var commands []string
	for _, route := range routes {
		commands = append(commands, "`"+route.Command()+"`")
	}
	return fmt.Sprintf("On the LAN's gateway, or on each of its machines, do the like of %s.", strings.Join(commands, " and "))
}

func routersOf(r *roster.Roster, subnet netip.Prefix) (names []string) {
	for _, m := range r.Routers() {
		if slices.Contains(r.Routes(m).Prefixes, subnet) {
			names = append(names, m.Name)
		}
	}
	return names
}
