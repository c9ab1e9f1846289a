package routing

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// offerTimeout is how long a command waits for the host to record an offer.
const offerTimeout = 3 * time.Second

// OfferRoutes adds to what this machine offers to route. The offer is kept, and
// reaches the host when it can. Calls to it, and to the other methods that change
// this machine's own choices, must not overlap.
func (rt *Service) OfferRoutes(ctx context.Context, req api.RouteRequest) error {
	if err := rt.checkCanRoute(req); err != nil {
		return err
	}
	if r := rt.Roster.Current(); req.NoNAT && rt.hostIsOld(r) {
		return fmt.Errorf("the host, %s, is too old for --no-nat; upgrade tunneld there, and try again", r.Host().Name)
	}
	next, err := rt.offered.Load().with(rt.Roster.Current(), req)
	if err != nil {
		return err
	}
	return rt.setOffer(ctx, next)
}

// hostIsOld reports whether the host records only an offer's prefixes, and none of their options.
func (rt *Service) hostIsOld(r *roster.Roster) bool {
	host := r.Host()
	return r.Level() == roster.Level1 && host.ID != rt.Roster.Self() && host.Software.Level < roster.Level2
}

// WithdrawRoutes takes back part of the offer, and stops carrying it at once.
func (rt *Service) WithdrawRoutes(ctx context.Context, routes []api.Destination) error {
	next, err := rt.offered.Load().without(routes)
	if err != nil {
		return err
	}
	return rt.setOffer(ctx, next)
}

func (rt *Service) setOffer(ctx context.Context, next offer) error {
	if err := rt.Store.UpdatePrefs(func(p *store.Prefs) { p.Offered = store.Routes(next.Routes) }); err != nil {
		return err
	}
	rt.offered.Store(&next)
	_ = rt.update(nil) // status tells of a failure
	if ledger.Role(rt.Roster) == roster.RoleFull {
		rt.offers.record(authority.OnBehalf(rt.Signer, api.CallingUser(ctx)), rt.Roster.Self(), next.Routes)
	}
	rt.offers.wake.Notify()
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	ledger.Await(ctx, rt.Roster, rt.offers.recorded)
	return nil
}

// ApproveRoutes lets a member route these, now or whenever it offers them.
func (rt *Service) ApproveRoutes(ctx context.Context, req api.RouteRequest) error {
	return rt.editApproval(ctx, "routes approve", req.Member, func(r *roster.Roster, m roster.Member) (roster.Routes, error) {
		return withRoutes(r, m.Approved, req.Routes)
	})
}

// RevokeRoutes undoes ApproveRoutes.
func (rt *Service) RevokeRoutes(ctx context.Context, req api.RouteRequest) error {
	return rt.editApproval(ctx, "routes revoke", req.Member, func(r *roster.Roster, m roster.Member) (roster.Routes, error) {
		for _, d := range req.Routes {
			if tag := approvingTag(r, m, d); tag != "" {
				return roster.Routes{}, fmt.Errorf("the policy approves %s for tag:%s, which %s has; change the policy, or take the tag away with `tunneld members tag`", d, tag, m.Name)
			}
		}
		return withoutRoutes(m.Approved, req.Routes, "approved for "+m.Name)
	})
}

// approvingTag returns a tag by which the policy lets m route d, or "".
func approvingTag(r *roster.Roster, m roster.Member, d api.Destination) string {
	if d.Exit {
		return r.Policy().Approvals.ExitTag(m)
	}
	return r.Policy().Approvals.SubnetTag(m, d.Network)
}

func (rt *Service) editApproval(ctx context.Context, command, who string, edit func(*roster.Roster, roster.Member) (roster.Routes, error)) error {
	return authority.OnBehalf(rt.Signer, api.CallingUser(ctx)).Change(command, authority.OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		routes, err := edit(r, m)
		if err != nil {
			return nil, err
		}
		return r.ApproveRoutes(key, m.ID, routes, time.Now())
	}))
}

func withRoutes(r *roster.Roster, routes roster.Routes, more []api.Destination) (roster.Routes, error) {
	routes.Prefixes = slices.Clone(routes.Prefixes)
	for _, d := range more {
		if d.Exit {
			routes.Exit = true
		} else {
			routes.Prefixes = append(routes.Prefixes, d.Network)
		}
	}
	slices.SortFunc(routes.Prefixes, netip.Prefix.Compare)
	routes.Prefixes = slices.Compact(routes.Prefixes)
	return r.CleanRoutes(routes)
}

func withoutRoutes(routes roster.Routes, fewer []api.Destination, are string) (roster.Routes, error) {
	for _, d := range fewer {
		if !hasRoute(routes, d) {
			return routes, fmt.Errorf("%s is not %s; `tunneld routes` lists what is", d, are)
		}
	}
	mapped := maps.Clone(routes.Mapped)
	for _, d := range fewer {
		delete(mapped, d.Network)
	}
	return roster.Routes{
		Mapped:   mapped,
		Exit:     routes.Exit && !slices.Contains(fewer, api.Destination{Exit: true}),
		Prefixes: except(routes.Prefixes, fewer),
		NoNAT:    except(routes.NoNAT, fewer),
	}, nil
}

func except(prefixes []netip.Prefix, routes []api.Destination) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool {
		return slices.Contains(routes, api.Destination{Network: p})
	})
}

func hasRoute(routes roster.Routes, d api.Destination) bool {
	return d.Exit && routes.Exit || slices.Contains(routes.Prefixes, d.Network)
}
