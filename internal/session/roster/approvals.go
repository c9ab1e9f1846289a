package roster

import (
	"maps"
	"net/netip"
	"slices"

	"tunneld/internal/wire/pb"
)

// Approvals have, by tag, what a policy approves in advance. Each prefix covers those within it.
// They are part of the policy's record, so they come and go with it on every node at once.
type Approvals map[string]Routes

// Routes returns m's routes in force: those both offered and approved, by an admin or the policy.
func (r *Roster) Routes(m Member) Routes { return r.policy.Approvals.Routes(m) }

// Routes returns the routes that m would have in force under a policy with these approvals.
func (a Approvals) Routes(m Member) Routes {
	routes := Routes{Exit: m.Offered.Exit && (m.Approved.Exit || a.ExitTag(m) != "")}
	for _, p := range m.Offered.Prefixes {
		if slices.Contains(m.Approved.Prefixes, p) || a.SubnetTag(m, p) != "" {
			routes.Prefixes = append(routes.Prefixes, p)
		}
	}
	routes.NoNAT = common(routes.Prefixes, m.Offered.NoNAT)
	return routes
}

// ExitTag returns a tag by which m may be an exit node, or "".
func (a Approvals) ExitTag(m Member) string {
	return a.tag(m, func(routes Routes) bool { return routes.Exit })
}

// SubnetTag returns a tag by which m may route p, or "".
func (a Approvals) SubnetTag(m Member, p netip.Prefix) string {
	return a.tag(m, func(routes Routes) bool {
		return slices.ContainsFunc(routes.Prefixes, func(network netip.Prefix) bool { return within(p, network) })
	})
}

func (a Approvals) tag(m Member, approves func(Routes) bool) string {
	for _, tag := range m.Tags {
		if approves(a[tag]) {
			return tag
		}
	}
	return ""
}

// Equal reports whether both list the same routes for the same tags.
func (a Approvals) Equal(other Approvals) bool { return maps.EqualFunc(a, other, Routes.Equal) }

func (a Approvals) encode() map[string]*pb.RosterRoutes {
	out := make(map[string]*pb.RosterRoutes, len(a))
	for tag, routes := range a {
		out[tag] = routes.encode()
	}
	return out
}

func (d *decoder) approvals(in map[string]*pb.RosterRoutes) (a Approvals) {
	if len(in) > 0 {
		a = make(Approvals, len(in))
	}
	for tag, routes := range in {
		a[d.label(tag)] = d.routes(routes)
	}
	return a
}
