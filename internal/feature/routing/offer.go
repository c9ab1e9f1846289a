package routing

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/session/roster"
)

// An offer is all that this machine offers to route. It is replaced, not changed.
type offer struct{ roster.Routes }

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
		if err := checkMapping(r, routes[0].Network, req.As); err != nil {
			return o, err
		}
		routes = []api.Destination{{Network: req.As}}
	}
	for _, d := range req.Routes { // a LAN has one name at a time
		if shown, offered := o.shown(d.Network); offered {
			o, _ = o.without([]api.Destination{{Network: shown}})
		}
	}
	for _, d := range routes {
		if slices.Contains(o.Prefixes, d.Network) {
			return o, fmt.Errorf("%s already stands for this machine's LAN %s; name that to change its options, or withdraw it", d, o.real(d.Network))
		}
	}
	if req.As.IsValid() {
		mapped := map[netip.Prefix]netip.Prefix{req.As: req.Routes[0].Network}
		maps.Copy(mapped, o.Mapped)
		o.Mapped = mapped
	}
	if req.NoNAT {
		for _, d := range routes {
			if err := checkDistinct(r, d.Network); err != nil {
				return o, err
			}
			o.NoNAT = append(slices.Clip(o.NoNAT), d.Network)
		}
	}
	if o.Routes, err = withRoutes(r, o.Routes, routes); err != nil {
		return o, err
	}
	return o, o.checkApart()
}

// without takes a mapped subnet by either of its prefixes.
func (o offer) without(routes []api.Destination) (offer, error) {
	routes = slices.Clone(routes)
	for i, d := range routes {
		if !hasRoute(o.Routes, d) {
			routes[i].Network, _ = o.shown(d.Network)
		}
	}
	left, err := withoutRoutes(o.Routes, routes, "offered by this machine")
	return offer{left}, err
}
