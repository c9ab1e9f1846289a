package routing

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const maxChoices = 256

// choices have the router that this machine's user has named for a network, or nobody
// for one that is ignored. They are replaced, not changed.
type choices map[netip.Prefix]identity.ID

var nobody identity.ID

// ignoring returns the network by which all of p is ignored. The narrowest choice counts.
func (c choices) ignoring(p netip.Prefix) (_ netip.Prefix, ignored bool) {
	for bits := p.Bits(); bits > 0; bits-- {
		around := netip.PrefixFrom(p.Addr(), bits).Masked()
		if via, chosen := c[around]; chosen {
			return around, via == nobody
		}
	}
	return netip.Prefix{}, false
}

// ignoredIn returns the parts of p that are ignored.
func (c choices) ignoredIn(p netip.Prefix) (parts []netip.Prefix) {
	for part, via := range c {
		if via == nobody && covers(p, part) {
			parts = append(parts, part)
		}
	}
	return parts
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// around returns the narrowest of subnets that covers p, or the zero Prefix.
func around(subnets []netip.Prefix, p netip.Prefix) (narrowest netip.Prefix) {
	for _, s := range subnets {
		if covers(s, p) && s.Bits() > narrowest.Bits() {
			narrowest = s
		}
	}
	return narrowest
}

// IgnoreRoutes has this machine do as if nobody routed these networks.
func (rt *Service) IgnoreRoutes(routes []api.Destination) error {
	return rt.choose(routes, func(c choices, p netip.Prefix) error {
		c[p] = nobody
		return rt.checkForeign(p)
	})
}

// UseRoutes sends these networks by one router and no other, ahead of the machine's own.
func (rt *Service) UseRoutes(req api.RouteRequest) error {
	m, err := status.FindPeer(rt.Roster, req.Member)
	if err != nil {
		return err
	}
	return rt.choose(req.Routes, func(c choices, p netip.Prefix) error {
		c[p] = m.ID
		if err := rt.checkForeign(p); err != nil {
			return err
		}
		if why := whyNoRouter(rt.Roster.Current(), m, p); why != "" {
			return errors.New(why)
		}
		return nil
	})
}

// ResetRoutes undoes IgnoreRoutes and UseRoutes.
func (rt *Service) ResetRoutes(routes []api.Destination) error {
	return rt.choose(routes, func(c choices, p netip.Prefix) error {
		if _, chosen := (*rt.choices.Load())[p]; !chosen {
			return fmt.Errorf("this machine has made no choice for %s; `tunneld routes` lists its choices", p)
		}
		delete(c, p)
		return nil
	})
}

// checkForeign refuses a network that no other member can lead this machine to.
func (rt *Service) checkForeign(p netip.Prefix) error {
	r := rt.Roster.Current()
	if own := around(rt.served(r).Prefixes, p); own == p {
		return fmt.Errorf("this machine routes %s itself; `tunneld routes withdraw %[1]s` ends that", own)
	}
	_, err := r.CleanRoutes(roster.Routes{Prefixes: []netip.Prefix{p}})
	return err
}

// whyNoRouter returns "" if m leads to all of p.
func whyNoRouter(r *roster.Roster, m roster.Member, p netip.Prefix) string {
	switch offered := around(m.Offered.Prefixes, p); {
	case around(r.Routes(m).Prefixes, p).IsValid():
		return ""
	case offered.IsValid():
		return fmt.Sprintf("%s is not approved for %s; run `tunneld routes approve %[1]s %[2]s` on %s", m.Name, offered, r.AdminNames(roster.RoleFull))
	}
	return fmt.Sprintf("%s does not offer %s; `tunneld routes` lists what it does", m.Name, p)
}

// choose makes an edit for each route, or for none.
func (rt *Service) choose(routes []api.Destination, edit func(choices, netip.Prefix) error) error {
	before, next := *rt.choices.Load(), make(choices)
	maps.Copy(next, before)
	for _, d := range routes {
		if d.Exit {
			return errors.New("that is for subnets; `tunneld exit-node` chooses an exit node, or none")
		}
		if err := edit(next, d.Network); err != nil {
			return err
		}
	}
	if len(next) > maxChoices {
		return fmt.Errorf("a machine can make %d choices of routes at most; name wider networks, or undo some with `tunneld routes reset`", maxChoices)
	}
	if err := rt.setChoices(next); err != nil {
		return err
	}
	// Undoing a choice is never refused: it may be what mends the trouble.
	if trouble := rt.update(nil); trouble != nil && len(next) >= len(before) {
		if err := rt.setChoices(before); err != nil {
			return errors.Join(trouble, err)
		}
		_ = rt.update(nil) // status tells of a failure
		return kernelRefusal(trouble)
	}
	return nil
}

func (rt *Service) setChoices(c choices) error {
	if err := rt.Store.UpdatePrefs(func(p *store.Prefs) { p.RouteChoices = c }); err != nil {
		return err
	}
	rt.choices.Store(&c)
	return nil
}

func (rt *Service) describeChoices(r *roster.Roster) (list []api.RouteChoice) {
	c := *rt.choices.Load()
	for _, p := range slices.SortedFunc(maps.Keys(c), netip.Prefix.Compare) {
		choice := api.RouteChoice{Route: p}
		if m, ok := r.Member(c[p]); ok {
			choice.Via, choice.Problem = new(status.Member(r, m)), whyNoRouter(r, m, p)
		} else if c[p] != nobody {
			gone, why := describeRemoved(r, c[p])
			choice.Via, choice.Problem = &gone, why
		}
		if choice.Via != nil && choice.Problem == "" {
			choice.Problem = rt.whySilent(r, *choice.Via)
		}
		list = append(list, choice)
	}
	return list
}

func (rt *Service) checkChoices(r *roster.Roster) (findings []doctor.Finding) {
	for _, c := range rt.describeChoices(r) {
		if c.Problem != "" {
			findings = append(findings, doctor.Fail(doctor.TopicRoutes, fmt.Sprintf("Choose another router, or run `sudo tunneld routes reset %s`.", c.Route),
				"%s is unreachable, since it may go only by %s: %s.", c.Route, c.Via.Name, c.Problem))
		}
	}
	return findings
}
