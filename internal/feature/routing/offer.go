package routing

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/session/roster"
)

// An offer is all that this machine offers to route. It is replaced, not changed.
type offer struct {
	roster.Routes // as members see them, and the roster has them
	// mapped has the LAN's real prefix for each subnet that is offered under another.
	mapped map[netip.Prefix]netip.Prefix
}

// with adds the routes of req, or gives them its options if they are there.
func (o offer) with(r *roster.Roster, req api.RouteRequest) (_ offer, err error) {
	routes := req.Routes
	switch {
	case req.NoNAT && slices.Contains(routes, api.Destination{Exit: true}):
		return o, errors.New("an exit node must translate addresses, so --no-nat is only for subnets; offer `exit` by itself")
	case !req.As.IsValid():
	case len(routes) != 1 || routes[0].Exit:
		return o, errors.New("--as is for one subnet; offer each by itself")
	default:
		routes = []api.Destination{{Network: req.As}}
	}
	o.NoNAT, o.mapped = except(o.NoNAT, routes), o.mappedExcept(routes)
	if req.As.IsValid() {
		o.mapped[req.As] = req.Routes[0].Network
	}
	if req.NoNAT {
		for _, d := range routes {
			o.NoNAT = append(o.NoNAT, d.Network)
		}
	}
	o.Routes, err = withRoutes(r, o.Routes, routes)
	return o, err
}

func (o offer) without(routes []api.Destination) (offer, error) {
	left, err := withoutRoutes(o.Routes, routes, "offered by this machine")
	return offer{left, o.mappedExcept(routes)}, err
}

func (o offer) mappedExcept(routes []api.Destination) map[netip.Prefix]netip.Prefix {
	mapped := make(map[netip.Prefix]netip.Prefix)
	maps.Copy(mapped, o.mapped)
	for _, d := range routes {
		delete(mapped, d.Network)
	}
	return mapped
}
