package node

import (
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/firewall"
	"tunneld/internal/roster"
	"tunneld/tun"
)

// upkeepInterval is how soon routes and rules that something else has removed,
// as a firewall does when it reloads, are put back.
const upkeepInterval = 5 * time.Second

// A Kernel routes and forwards for a node. Its methods are safe for concurrent
// use, and do not wait for the network.
type Kernel interface {
	// Apply replaces all that self has set up, in this process or an earlier one.
	Apply(self identity.ID, plan RoutePlan) error
	// OwnNetworks lists the networks that win over a plan's routes.
	OwnNetworks() ([]netip.Prefix, error)
	// Conflicts lists the firewall rules that keep forwarding from working.
	Conflicts() ([]firewall.Conflict, error)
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

// routing makes the tunnel and the kernel agree with the roster's routes, this
// machine's offer and its choice of exit node.
type routing struct {
	*core
	tunnel  *tunnel
	replan  bell
	mu      sync.Mutex
	plan    RoutePlan
	trouble error // why the kernel does not hold the plan
	closed  bool
	// preferred holds the router in use for each subnet, which stays in use
	// until it fails.
	preferred map[netip.Prefix]identity.ID
}

// startRouting returns the topic on which offers travel.
func (n *Node) startRouting(t *tunnel) topic {
	rt := &routing{core: n.core, tunnel: t, replan: newBell()}
	n.routing = rt
	n.offers = &offers{core: n.core, control: n.control, wake: newBell()}
	n.onClose(rt.close)
	n.ledger.follow(func(_, _ *roster.Roster) { _ = rt.update(nil) }) // status tells of a failure
	n.tasks.start(rt.upkeep)
	n.tasks.start((&failover{core: n.core, routing: rt, socket: n.transport.socket, control: n.control}).run)
	n.checkers = append(n.checkers, n.checkRoutes)
	return n.offers.topic
}

// loadRoutePrefs must come before any part that reads the exit or the offer.
func (c *core) loadRoutePrefs() error {
	prefs, err := c.Store.Prefs()
	c.exit.set(prefs.ExitNode)
	c.offered.Store(new(roster.Routes(prefs.Offered)))
	return err
}

// served returns the routes that this machine carries. A withdrawal counts at
// once, without waiting for the host.
func (c *core) served(r *roster.Roster) roster.Routes {
	me, _ := r.Member(c.self)
	me.Offered, me.Approved = *c.offered.Load(), me.Routes()
	return me.Routes()
}

// update takes in any change, and moves the given subnets to other routers.
func (rt *routing) update(moves map[netip.Prefix]identity.ID) error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return nil
	}
	r := rt.ledger.current()
	maps.Copy(rt.preferred, moves)
	table := newRouteTable(r, rt.self, rt.exit.current(), rt.preferred)
	rt.preferred = make(map[netip.Prefix]identity.ID, len(table.subnets))
	for p, s := range table.subnets {
		rt.preferred[p] = s.via
	}
	rt.tunnel.router.beyond.Store(table)
	rt.tunnel.packets.Refresh()

	if plan := rt.planFor(r, table); !reflect.DeepEqual(plan, rt.plan) {
		rt.plan = plan
		rt.applyLocked()
		rt.replan.ring()
	}
	return rt.trouble
}

func (rt *routing) planFor(r *roster.Roster, table *routeTable) RoutePlan {
	plan := RestingPlan(rt.exit.current())
	plan.Routes.Default = table.exit != identity.ID{}
	plan.Routes.Subnets = slices.SortedFunc(maps.Keys(table.subnets), netip.Prefix.Compare)
	plan.Firewall.Steer = plan.Routes.Block || len(table.subnets) > 0
	if served := rt.served(r); !served.IsZero() {
		plan.Firewall.Ranges = []netip.Prefix{r.Range4(), r.Range6()}
		plan.Firewall.Forward4, plan.Firewall.Forward6 = served.Exit, served.Exit
		for _, p := range served.Prefixes {
			plan.Firewall.Forward4 = plan.Firewall.Forward4 || p.Addr().Is4()
			plan.Firewall.Forward6 = plan.Firewall.Forward6 || p.Addr().Is6()
		}
	}
	return plan
}

func (rt *routing) applyLocked() {
	if rt.Kernel == nil {
		return
	}
	err := rt.Kernel.Apply(rt.self, rt.plan)
	if err != nil && (rt.trouble == nil || err.Error() != rt.trouble.Error()) {
		rt.Log.Warn("cannot set up routes", "err", err)
	}
	rt.trouble = err
}

func (rt *routing) state() (_ RoutePlan, trouble error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.plan, rt.trouble
}

// upkeep applies the plan again from time to time, and when the machine's
// network changes. With no routes it does nothing.
func (rt *routing) upkeep(ctx context.Context) {
	for rt.Kernel != nil {
		select {
		case <-rt.replan:
			rt.keepApplying(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (rt *routing) keepApplying(ctx context.Context) {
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
	}
}

func (rt *routing) close() error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.closed = true
	if rt.plan.idle() {
		return nil
	}
	rt.plan = RestingPlan(rt.exit.current())
	rt.applyLocked()
	return nil // the failure is logged, and the next start tries again
}
