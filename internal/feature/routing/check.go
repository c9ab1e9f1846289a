package routing

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
)

// Report adds the exit node, and what keeps routes from working.
func (rt *Service) Report(_ context.Context, report *api.Status) {
	r := rt.Roster.Current()
	report.ExitNode, report.RouteChoices = rt.exitNode(r), rt.describeChoices(r)
	report.Notices = slices.Concat(report.Notices, rt.routeNotices(r),
		doctor.Notices(slices.Concat(rt.checkCaveats(), rt.checkSubnets(r), rt.checkChoices(r), rt.checkSites(r), rt.overlap.check())))
}

// Check finds the same, and firewall rules that are in the way.
func (rt *Service) Check(context.Context) []doctor.Finding {
	return slices.Concat(rt.checkRoutes(), rt.checkReturns(), rt.checkCaveats(), rt.overlap.check())
}

func (rt *Service) checkRoutes() (findings []doctor.Finding) {
	const topic = doctor.TopicRoutes
	r := rt.Roster.Current()
	if exit := rt.exitNode(r); exit != nil && exit.Problem != "" {
		findings = append(findings, doctor.Fail(topic, "Choose another exit node, or run `sudo tunneld exit-node off`.",
			"The internet is blocked: %s.", exit.Problem))
	}
	if _, trouble := rt.state(); trouble != nil {
		findings = append(findings, doctor.Fail(topic,
			"Routes need a kernel with nftables, connection tracking and policy routing, and a /proc/sys/net that the daemon may write.",
			"The daemon cannot %v.", trouble))
	}
	findings = slices.Concat(findings, rt.checkSubnets(r), rt.checkChoices(r), rt.checkSites(r))
	forward, input := rt.conflicts()
	for _, conflict := range input {
		findings = append(findings, doctor.Warn(topic, "To leave that to the session's policy, run: "+conflict.Fix, "%s.", conflict.Cause))
	}
	for _, conflict := range forward {
		findings = append(findings, doctor.Fail(topic, "Run: "+conflict.Fix, "%s.", conflict.Cause))
	}
	switch served := rt.served(r); {
	case findings != nil || served.IsZero():
	case rt.Kernel == nil:
		findings = append(findings, doctor.OK(topic, "This machine routes %s, in userspace mode.", served))
	default:
		findings = append(findings, doctor.OK(topic, "This machine routes %s, and no firewall rule is in the way.", served))
	}
	return findings
}

// checkSubnets finds those that this machine serves, or sends to, in vain.
func (rt *Service) checkSubnets(r *roster.Roster) (findings []doctor.Finding) {
	for _, p := range rt.served(r).Prefixes {
		if rt.attachments.of(rt.Roster.Self(), p) == lans.Detached {
			findings = append(findings, doctor.Fail(doctor.TopicRoutes, fmt.Sprintf("Connect it again, or run `sudo tunneld routes withdraw %s`.", p),
				"This machine routes %s, but has lost its link to that network.", p))
		}
	}
	subnets := rt.Router.beyond.Load().subnets
	for _, p := range slices.SortedFunc(maps.Keys(subnets), netip.Prefix.Compare) {
		if via, _ := r.Member(subnets[p].via); rt.attachments.of(via.ID, subnets[p].wayBy(via.ID).subnet) == lans.Detached {
			findings = append(findings, doctor.Warn(doctor.TopicRoutes, "Connect it again, or approve another router.",
				"%s routes %s, but had lost its link to that network when last heard.", via.Name, p))
		}
	}
	return findings
}

// conflicts sorts the firewall rules that are in the way of what this machine
// forwards from those in the way of its own services.
func (rt *Service) conflicts() (forward, input []firewall.Conflict) {
	for _, c := range rt.allConflicts() {
		if !c.Forwarded {
			input = append(input, c)
		} else if !c.FromSite {
			forward = append(forward, c)
		}
	}
	return forward, input
}

// allConflicts leaves out those with a version of IP that this machine does not forward.
func (rt *Service) allConflicts() []firewall.Conflict {
	if rt.Kernel == nil {
		return nil
	}
	plan, _ := rt.state()
	found, _ := rt.Kernel.Conflicts(nil) // checkPorts tells of a failure
	return slices.DeleteFunc(found, func(c firewall.Conflict) bool {
		forwarded := c.IPv4 && plan.Firewall.Forward4 || c.IPv6 && plan.Firewall.Forward6
		return c.Forwarded && !forwarded
	})
}

func (rt *Service) routeNotices(r *roster.Roster) (notices []string) {
	if exit := rt.exitNode(r); exit != nil && exit.Problem != "" {
		notices = append(notices, BlockedNotice(exit.Problem))
	}
	if _, trouble := rt.state(); trouble != nil {
		notices = append(notices, fmt.Sprintf("Routes may not work: cannot %v.", trouble))
	}
	return notices
}

// BlockedNotice tells the user that the choice of an exit node has cut the
// machine off, and why.
func BlockedNotice(problem string) string {
	return fmt.Sprintf("The internet is blocked, so that nothing goes around the exit node: %s. `sudo tunneld exit-node off` lifts the block.", problem)
}

func (rt *Service) caveats() []firewall.Caveat {
	if rt.Kernel == nil {
		return rt.carrierCaveats()
	}
	return rt.Kernel.Caveats()
}

func (rt *Service) checkCaveats() (findings []doctor.Finding) {
	for _, c := range rt.caveats() {
		findings = append(findings, doctor.Warn(doctor.TopicRoutes, c.Fix, "%s", c.Text))
	}
	return findings
}
