package routing

import (
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// ApprovalWarnings tells of each subnet that ApproveRoutes would give one more router.
// Nothing shows whether two routers share a LAN, or only its addresses.
func (rt *Service) ApprovalWarnings(req api.RouteRequest) (warnings []string, err error) {
	r := rt.Roster.Current()
	if err := authority.MustBeFullAdmin(r, rt.Roster.Self(), "routes approve"); err != nil {
		return nil, err
	}
	m, ok := r.Find(req.Member)
	if !ok {
		return nil, roster.ErrNoMember
	}
	return standbyWarnings(r, m, slices.DeleteFunc(slices.Clone(req.Routes), func(d api.Destination) bool { return isApproved(r, m, d) })), nil
}

// OfferWarnings is the same for OfferRoutes, since the policy may leave no approval to warn.
func (rt *Service) OfferWarnings(req api.RouteRequest) []string {
	if req.As.IsValid() {
		req.Routes = []api.Destination{{Network: req.As}}
	}
	return standbyWarnings(rt.Roster.Current(), ledger.Me(rt.Roster), req.Routes)
}

func standbyWarnings(r *roster.Roster, m roster.Member, routes []api.Destination) (warnings []string) {
	for _, d := range routes {
		var others []string
		for _, other := range r.Routers() {
			if other.ID != m.ID && !d.Exit && isApproved(r, other, d) {
				others = append(others, other.Name)
			}
		}
		if len(others) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s is already approved for %s, and %s will be a standby of the same LAN. "+
				"If it has another LAN with the same addresses, a failover would lead to the wrong machines: "+
				"on %[3]s, run `sudo tunneld routes offer %[1]s --as CIDR` with an unused prefix, and approve that.", d, strings.Join(others, " and "), m.Name))
		}
	}
	return warnings
}

func isApproved(r *roster.Roster, m roster.Member, d api.Destination) bool {
	return hasRoute(m.Approved, d) || hasRoute(r.Routes(m), d)
}
