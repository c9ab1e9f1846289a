package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/session/roster"
)

// A Carrier routes for a node that has no Kernel: it ends members' flows, and opens
// them again from sockets of its own.
type Carrier interface {
	// Route replaces what it carries. Subnets leads from each prefix that members use to the LAN's own.
	Route(subnets map[netip.Prefix]netip.Prefix, exit bool) error
	// CheckPing says why it cannot pass pings on, if it cannot.
	CheckPing() error
}

// checkCanRoute says why this machine could not carry what req offers.
func (rt *Service) checkCanRoute(req api.RouteRequest) error {
	switch {
	case rt.Kernel != nil:
	case rt.Carrier == nil:
		return errors.New("routing for others needs a network interface, or userspace mode")
	case req.NoNAT:
		return errors.New("--no-nat needs a network interface: in userspace mode every flow leaves from this machine's own address; " +
			"leave the flag out, or run the daemon as root, without --userspace")
	}
	return nil
}

// carry needs rt locked.
func (rt *Service) carry(served roster.Routes) {
	if rt.Carrier == nil {
		return
	}
	subnets := make(map[netip.Prefix]netip.Prefix, len(served.Prefixes))
	for _, p := range served.Prefixes {
		subnets[p] = rt.offered.Load().real(p)
	}
	rt.trouble = rt.Carrier.Route(subnets, served.Exit)
}

func (rt *Service) carrierCaveats() (caveats []firewall.Caveat) {
	served := rt.served(rt.Roster.Current())
	if rt.Carrier == nil || served.IsZero() {
		return nil
	}
	if err := rt.Carrier.CheckPing(); err != nil {
		caveats = append(caveats, firewall.Caveat{
			Text: fmt.Sprintf("This machine routes TCP and UDP but no pings, since the daemon may not ping (%v).", err),
			Fix:  "On Linux, have the sysctl net.ipv4.ping_group_range include the daemon's group.",
		})
	}
	for _, p := range served.Prefixes {
		if slices.Contains(rt.offered.Load().NoNAT, p) { // offered while it had an interface
			caveats = append(caveats, firewall.Caveat{
				Text: fmt.Sprintf("%s is offered with --no-nat, which userspace mode cannot do, so its machines cannot reach members.", p),
				Fix:  "Offer it again without the flag, or run the daemon as root, without --userspace.",
			})
		}
	}
	return caveats
}
