package node

import (
	"context"
	"maps"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/punch"
)

const (
	failoverTick = 100 * time.Millisecond
	// failoverGrace is how long a router may be without a path, as it is while
	// the first one opens, before the others are tried.
	failoverGrace = 500 * time.Millisecond
	// standbyTimeout is how long those others have to answer.
	standbyTimeout = time.Second
	// subnetLinger is how long a subnet counts as in use after its last packet.
	subnetLinger = 5 * time.Second
)

// failover moves a subnet to another of its routers when the one in use stops
// answering, and only if that other answers. It never moves it back, since each
// move cuts the connections that the router was translating. While all is well
// it sends nothing, and while no such subnet is in use it sleeps.
type failover struct {
	*core
	routing *routing
	socket  *punch.Socket
	control *control

	lastUsed    map[netip.Prefix]time.Time
	silentSince map[identity.ID]time.Time
}

func (f *failover) run(ctx context.Context) {
	router := f.routing.tunnel.router
	for {
		select {
		case <-router.contested:
		case <-ctx.Done():
			return
		}
		f.lastUsed, f.silentSince = make(map[netip.Prefix]time.Time), make(map[identity.ID]time.Time)
		for pause(ctx, failoverTick) && f.step(ctx, router.beyond.Load()) {
		}
	}
}

// step reports whether any subnet with a standby is still in use.
func (f *failover) step(ctx context.Context, table *routeTable) bool {
	now := time.Now()
	for p, s := range table.subnets {
		if s.used.Swap(false) {
			f.lastUsed[p] = now
		}
	}
	maps.DeleteFunc(f.lastUsed, func(p netip.Prefix, used time.Time) bool {
		return table.subnets[p] == nil || now.Sub(used) > subnetLinger
	})
	var stranded []*subnet
	for p := range f.lastUsed {
		if s := table.subnets[p]; f.failed(s.via, now) {
			stranded = append(stranded, s)
		}
	}
	if len(stranded) > 0 {
		f.rescue(ctx, stranded)
	}
	return len(f.lastUsed) > 0
}

func (f *failover) failed(router identity.ID, now time.Time) bool {
	kind := f.socket.Path(router).Kind
	if kind == punch.Direct || kind == punch.Relay {
		delete(f.silentSince, router)
		return false
	}
	since, silent := f.silentSince[router]
	if !silent && kind == punch.Unreachable {
		f.silentSince[router] = now
	}
	return silent && now.Sub(since) >= failoverGrace
}

// rescue gives each subnet to the first of its standbys that answers.
func (f *failover) rescue(ctx context.Context, stranded []*subnet) {
	standbys := make(map[identity.ID][]*subnet)
	for _, s := range stranded {
		for _, id := range s.routers {
			if id != s.via {
				standbys[id] = append(standbys[id], s)
			}
		}
	}
	asking := newTasks(ctx)
	defer asking.stop()
	answers := make(chan identity.ID, len(standbys))
	for id := range standbys {
		f.control.open(id) // which finds it even where there is no server
		asking.start(func(ctx context.Context) {
			if _, err := f.socket.Ping(ctx, id); err == nil {
				answers <- id
			}
		})
	}
	select {
	case id := <-answers:
		f.move(standbys[id], id)
	case <-time.After(standbyTimeout):
	case <-ctx.Done():
	}
}

func (f *failover) move(subnets []*subnet, to identity.ID) {
	delete(f.silentSince, to)
	moves := make(map[netip.Prefix]identity.ID)
	for _, s := range subnets {
		if f.failed(s.via, time.Now()) {
			moves[s.prefix] = to
			f.Log.Info("a subnet's router does not answer, and another takes over", "subnet", s.prefix, "from", s.via.Short(), "to", to.Short())
		}
	}
	_ = f.routing.update(moves) // the kernel's part is as it was
}
