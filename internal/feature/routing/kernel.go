package routing

import (
	"context"
	"net/netip"
	"reflect"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
	"tunneld/tun"
)

// A Kernel routes and forwards for a node. Its methods are safe for concurrent
// use, and do not wait for the network.
type Kernel interface {
	// Apply replaces all that self has set up, in this process or an earlier one.
	Apply(self identity.ID, plan RoutePlan) error
	// OwnNetworks lists the networks that win over a plan's routes.
	OwnNetworks() ([]netip.Prefix, error)
	// Conflicts lists the firewall rules that stop members' packets, or close any of ports.
	Conflicts(ports []firewall.Port) ([]firewall.Conflict, error)
	// Defend keeps a session's addresses from the machine's own networks; see [lans.Defend].
	Defend(lans.Claim) (lans.Overlap, error)
	// Reaches tells how the machine gets to subnets that it routes.
	Reaches(subnets []netip.Prefix) (map[netip.Prefix]lans.Reach, error)
	// Caveats lists what falls short on this machine, though Apply succeeds.
	Caveats() []firewall.Caveat
}

// A RoutePlan is what a node needs of its Kernel. The zero value is nothing.
type RoutePlan struct {
	Routes   tun.Routes
	Firewall firewall.Config
}

// RestingPlan is the plan while the node is not running. With an exit node
// chosen, nothing may go around it.
func RestingPlan(exit identity.ID) RoutePlan {
	chosen := exit != identity.ID{}
	return RoutePlan{tun.Routes{Block: chosen}, firewall.Config{Steer: chosen, Exit: chosen}}
}

func (p RoutePlan) idle() bool { return reflect.ValueOf(p).IsZero() }

// upkeepInterval is how soon routes and rules that something else has removed,
// as a firewall does when it reloads, are put back.
const upkeepInterval = 5 * time.Second

func (rt *Service) planFor(r *roster.Roster, table *routeTable) RoutePlan {
	plan := RestingPlan(rt.Exit.Get())
	plan.Routes.Default = table.exit != identity.ID{}
	plan.Routes.Subnets, plan.Routes.Chosen = table.routed, table.pinned
	plan.Firewall.Steer = plan.Routes.Block || len(table.subnets) > 0
	if plan.Firewall.Exit {
		plan.Firewall.Port = rt.Port
	}
	if served := rt.served(r); !served.IsZero() {
		plan.Firewall.Ranges, plan.Firewall.Mapped = r.Ranges(), rt.offered.Load().mappings(served.Prefixes)
		plan.Firewall.Subnets = rt.offered.Load().lans(served)
		plan.Firewall.Forward4, plan.Firewall.Forward6 = served.Exit, served.Exit
		for _, p := range served.Prefixes {
			plan.Firewall.Forward4 = plan.Firewall.Forward4 || p.Addr().Is4()
			plan.Firewall.Forward6 = plan.Firewall.Forward6 || p.Addr().Is6()
		}
	}
	return plan
}

func (rt *Service) applyLocked() {
	if rt.Kernel == nil {
		return
	}
	err := rt.Kernel.Apply(rt.Roster.Self(), rt.plan)
	if err != nil && (rt.trouble == nil || err.Error() != rt.trouble.Error()) {
		rt.Log.Warn("cannot set up routes", "err", err)
	}
	rt.trouble = err
}

func (rt *Service) state() (_ RoutePlan, trouble error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.plan, rt.trouble
}

// upkeep applies the plan again from time to time, and when the machine's
// network changes. With no routes it does nothing.
func (rt *Service) upkeep(ctx context.Context) {
	for rt.Kernel != nil && task.Wait(ctx, rt.replan) {
		rt.keepApplying(ctx)
	}
}

func (rt *Service) keepApplying(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	moved := rt.Network.Changes(ctx)
	for plan, trouble := rt.state(); !plan.idle() || trouble != nil; plan, trouble = rt.state() {
		select {
		case <-moved:
		case <-time.After(upkeepInterval):
		case <-ctx.Done():
			return
		}
		rt.mu.Lock()
		rt.applyLocked()
		rt.mu.Unlock()
		rt.unproven(rt.Roster.Current())
	}
}
