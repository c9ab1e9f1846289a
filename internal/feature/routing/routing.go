// Package routing says which peer each address leads to, and has all of subnets and
// exit nodes: offers, approvals, failover, and the kernel's part.
package routing

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/policy"
	"tunneld/punch"
)

// Paths is the node's socket.
type Paths interface {
	Path(peer identity.ID) punch.Path
	Ping(ctx context.Context, peer identity.ID) (punch.Path, error)
}

// Traffic is what the filter has seen of subnets without NAT.
type Traffic interface {
	Heard(site netip.Prefix) bool
	SiteFlows() []policy.SiteFlow
}

// Config is what a Service needs.
type Config struct {
	Roster  ledger.View
	Signer  authority.Signer
	Store   *store.Store
	Control control.Dialer
	Paths   Paths
	// Peers is a status's, which says which routers are online.
	Peers func(context.Context) []api.Peer
	// Router is the tunnel's, and Refresh tells the tunnel that its answers have changed.
	Router  *Router
	Refresh func()
	// Rules are those in force, and Serve tells the filter what this machine carries.
	Rules func() *policy.Rules
	Serve func(roster.Routes)
	// Traffic is the filter.
	Traffic Traffic
	// Kernel, which may be nil, sets up subnet routes, exit nodes and forwarding.
	Kernel Kernel
	// Carrier, which may be nil, forwards in its stead.
	Carrier Carrier
	// DialOutside connects by the machine's own network.
	DialOutside dns.Dialer
	Network     underlay.Network
	Port        uint16
	Tasks       *task.Group
	Log         *slog.Logger
}

// A Service makes the tunnel and the kernel agree with the roster's routes, this
// machine's offer and its choices.
type Service struct {
	Config
	// Exit is the exit node that the user has chosen, or zero. That member may since
	// have been removed or lost its approval, and nothing may then go to the internet.
	Exit task.Watched[identity.ID]
	// autoExit lets the daemon change Exit. exitMu is held while either is changed.
	autoExit task.Watched[bool]
	exitMu   sync.Mutex

	offered     atomic.Pointer[offer] // by this machine, whether or not the host has heard
	choices     atomic.Pointer[choices]
	offers      *offers
	attachments *attachments
	overlap     *overlap
	replan      task.Signal
	proven      sync.Map // has this machine's sites that have sent something

	mu      sync.Mutex
	plan    RoutePlan
	trouble error // why the kernel does not hold the plan
	closed  bool
	// preferred holds the router in use for each subnet, which stays in use
	// until it fails.
	preferred map[netip.Prefix]identity.ID
}

// Start returns a Service that is at work.
func Start(cfg Config) (*Service, error) {
	prefs, err := cfg.Store.PrefsOf(cfg.Roster.Self(), cfg.Roster.Current())
	if err != nil {
		return nil, err
	}
	rt := &Service{Config: cfg, replan: task.NewSignal()}
	rt.Exit.Set(prefs.ExitNode)
	rt.autoExit.Set(prefs.AutoExit)
	rt.choices.Store(new(choices(prefs.RouteChoices)))
	rt.offered.Store(&offer{roster.Routes(prefs.Offered)})
	rt.offers = &offers{Service: rt, wake: task.NewSignal()}
	rt.attachments = startAttachments(rt)
	rt.overlap = &overlap{Roster: rt.Roster, Kernel: rt.Kernel, closed: rt.Kernel == nil}
	rt.Roster.Follow(rt.follow)
	rt.Tasks.Go(rt.upkeep)
	rt.Tasks.Go(rt.offers.deliver)
	rt.Tasks.Go((&failover{Service: rt}).run)
	rt.Tasks.Go(rt.pickExits)
	return rt, nil
}

// follow leaves the routes and the kernel alone unless a router or an approval has changed.
func (rt *Service) follow(d roster.Diff) {
	rt.Router.owners.Update(d)
	if d.Before == nil || d.Touches((*roster.Member).Routing) || !d.Before.Policy().Approvals.Equal(d.After.Policy().Approvals) {
		_ = rt.update(nil) // status tells of a failure
	} else if slices.ContainsFunc(d.Members, func(c roster.MemberChange) bool { return c.Was != nil || c.Is.Guest != nil }) {
		rt.refreshTunnel()
	}
	if len(d.Members) > 0 && (d.Before == nil || rt.overlap.exists()) {
		rt.overlap.defend()
	}
}

// refreshTunnel does nothing after Close, since servers may bring changes until later.
func (rt *Service) refreshTunnel() {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !rt.closed {
		rt.Refresh()
	}
}

// Topic is that of offers and attachments.
func (rt *Service) Topic(conv *control.Conversation) func(*pb.Control) {
	offers, attachments := rt.offers.topic(conv), rt.attachments.topic(conv)
	return func(m *pb.Control) {
		offers(m)
		attachments(m)
	}
}

// Reapply takes in a change of the machine's own routes, and puts back whatever of
// the plan the kernel has lost.
func (rt *Service) Reapply() {
	rt.overlap.defend()
	rt.attachments.stale.Notify()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !rt.plan.idle() {
		rt.applyLocked()
	}
}

// IsExitFor reports whether peer may use this machine as its exit node.
func (rt *Service) IsExitFor(peer identity.ID) bool {
	r := rt.Roster.Current()
	return rt.served(r).Exit && r.Active(rt.Roster.Self(), time.Now()) && rt.Rules().AllowsInternet(peer)
}

// HasSubnets reports whether other members lead to any address outside the session.
func (rt *Service) HasSubnets() bool { return len(rt.Router.beyond.Load().byPeer) > 0 }

// served returns the routes that this machine carries. A withdrawal counts at
// once, without waiting for the host.
func (rt *Service) served(r *roster.Roster) roster.Routes {
	me, _ := r.Member(rt.Roster.Self())
	me.Offered, me.Approved = rt.offered.Load().Routes, r.Routes(me)
	return r.Routes(me)
}

// update takes in any change, and moves the given subnets to other routers.
func (rt *Service) update(moves map[netip.Prefix]identity.ID) error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return nil
	}
	r := rt.Roster.Current()
	maps.Copy(rt.preferred, moves)
	table := newRouteTable(r, rt.Roster.Self(), rt.Exit.Get(), *rt.choices.Load(), rt.preferred)
	rt.preferred = make(map[netip.Prefix]identity.ID, len(table.subnets))
	for p, s := range table.subnets {
		rt.preferred[p] = s.via
	}
	rt.Router.beyond.Store(table)
	rt.carry(rt.served(r))
	rt.Serve(rt.served(r))
	rt.Refresh()
	rt.attachments.stale.Notify()

	if plan := rt.planFor(r, table); !reflect.DeepEqual(plan, rt.plan) {
		rt.plan = plan
		rt.applyLocked()
		rt.replan.Notify()
	}
	return rt.trouble
}

// Close leaves in the kernel only an exit node's block.
func (rt *Service) Close() error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.closed = true
	if !rt.plan.idle() {
		rt.plan = RestingPlan(rt.Exit.Get())
		rt.applyLocked() // a failure is logged, and the next start tries again
	}
	return rt.overlap.close()
}
