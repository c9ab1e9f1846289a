package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/store"
)

// offerTimeout is how long a command waits for the host to record an offer.
const offerTimeout = 3 * time.Second

// OfferRoutes adds to what this machine offers to route. The offer is kept, and
// reaches the host when it can. Calls to it, WithdrawRoutes and SetExitNode must
// not overlap.
func (n *Node) OfferRoutes(ctx context.Context, routes []api.Destination) error {
	if n.Kernel == nil {
		return errors.New("routing for others needs a network interface; run the daemon as root, without --userspace")
	}
	offer, err := withRoutes(n.ledger.current(), *n.offered.Load(), routes)
	if err != nil {
		return err
	}
	return n.setOffer(ctx, offer)
}

// WithdrawRoutes takes back part of the offer, and stops carrying it at once.
func (n *Node) WithdrawRoutes(ctx context.Context, routes []api.Destination) error {
	offer, err := withoutRoutes(*n.offered.Load(), routes, "offered by this machine")
	if err != nil {
		return err
	}
	return n.setOffer(ctx, offer)
}

func (n *Node) setOffer(ctx context.Context, offer roster.Routes) error {
	if err := n.Store.UpdatePrefs(func(p *store.Prefs) { p.Offered = api.RouteSet(offer) }); err != nil {
		return err
	}
	n.offered.Store(&offer)
	n.ledger.replay()
	n.offers.wake.ring()
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	n.offers.await(ctx)
	return nil
}

// ApproveRoutes lets a member route these, now or whenever it offers them.
func (n *Node) ApproveRoutes(req api.RouteRequest) error {
	return n.editApproval("routes approve", req.Member, func(r *roster.Roster, m roster.Member) (roster.Routes, error) {
		return withRoutes(r, m.Approved, req.Routes)
	})
}

// RevokeRoutes undoes ApproveRoutes.
func (n *Node) RevokeRoutes(req api.RouteRequest) error {
	return n.editApproval("routes revoke", req.Member, func(_ *roster.Roster, m roster.Member) (roster.Routes, error) {
		return withoutRoutes(m.Approved, req.Routes, "approved for "+m.Name)
	})
}

func (c *core) editApproval(command, who string, edit func(*roster.Roster, roster.Member) (roster.Routes, error)) error {
	_, err := c.editMember(c.ledger.change, command, who, func(r *roster.Roster, id identity.ID) (*roster.Roster, error) {
		m, _ := r.Member(id)
		routes, err := edit(r, m)
		if err != nil {
			return nil, err
		}
		return r.ApproveRoutes(c.key, id, routes, time.Now())
	})
	return err
}

// SetExitNode sends all traffic for the internet through a member, or through
// none if who is empty.
func (n *Node) SetExitNode(who string) error {
	var exit roster.Member
	if who != "" {
		var err error
		if exit, err = n.findPeer(who); err != nil {
			return err
		}
		if why := whyNoExit(n.ledger.current(), exit); why != "" {
			return errors.New(why)
		}
	}
	if err := n.Store.UpdatePrefs(func(p *store.Prefs) { p.ExitNode = exit.ID }); err != nil {
		return err
	}
	n.exit.set(exit.ID)
	defer n.awaitNames()
	if err := n.routing.update(nil); err != nil && who != "" {
		return fmt.Errorf("%s is chosen, but %w; `tunneld exit-node off` undoes the choice", exit.Name, err)
	}
	return nil
}

// whyNoExit returns "" if m may be used as an exit node.
func whyNoExit(r *roster.Roster, m roster.Member) string {
	switch {
	case !m.Offered.Exit:
		return fmt.Sprintf("%s does not offer to be an exit node; run `tunneld routes offer exit` on %[1]s", m.Name)
	case !m.Approved.Exit:
		return fmt.Sprintf("%s is not approved as an exit node; run `tunneld routes approve %[1]s exit` on %s", m.Name, r.Host().Name)
	}
	return ""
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
	return roster.Routes{
		Exit: routes.Exit && !slices.Contains(fewer, api.Destination{Exit: true}),
		Prefixes: slices.DeleteFunc(slices.Clone(routes.Prefixes), func(p netip.Prefix) bool {
			return slices.Contains(fewer, api.Destination{Network: p})
		}),
	}, nil
}

func hasRoute(routes roster.Routes, d api.Destination) bool {
	return d.Exit && routes.Exit || slices.Contains(routes.Prefixes, d.Network)
}
