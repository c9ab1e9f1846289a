package routing

import (
	"context"
	"maps"
	"net/netip"
	"sync"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/lans"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// attachments are how well each router reaches its subnets. A router watches its
// own, and tells the members that it is linked to.
type attachments struct {
	*Service
	stale task.Signal // this machine's routes, or those that it serves, have changed

	mu        sync.Mutex
	reaches   map[identity.ID]map[netip.Prefix]lans.Reach // the inner maps are never changed
	listeners map[*control.Conversation]task.Signal
}

func startAttachments(rt *Service) *attachments {
	a := &attachments{
		Service: rt, stale: task.NewSignal(),
		reaches: make(map[identity.ID]map[netip.Prefix]lans.Reach), listeners: make(map[*control.Conversation]task.Signal),
	}
	if rt.Kernel != nil {
		rt.Tasks.Go(a.watch)
	}
	return a
}

// of takes a router that has said nothing, as older ones do, to be attached.
func (a *attachments) of(router identity.ID, subnet netip.Prefix) lans.Reach {
	return a.all(router)[subnet]
}

func (a *attachments) all(router identity.ID) map[netip.Prefix]lans.Reach {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reaches[router]
}

func (a *attachments) watch(ctx context.Context) {
	for task.Wait(ctx, a.stale) {
		a.survey()
	}
}

func (a *attachments) survey() {
	var now map[netip.Prefix]lans.Reach
	if subnets := a.served(a.Roster.Current()).Prefixes; len(subnets) > 0 {
		var err error
		if now, err = a.lanReaches(subnets); err != nil {
			a.Log.Warn("cannot tell whether this machine reaches its subnets", "err", err)
			return
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.reaches[a.Roster.Self()]
	for p, reach := range now {
		// The default route is no way to a subnet that has had a route of its own.
		if was, known := before[p]; known && was != lans.ByDefault && reach == lans.ByDefault {
			now[p] = lans.Detached
		}
	}
	if !maps.Equal(before, now) {
		a.reaches[a.Roster.Self()] = now
		for _, changed := range a.listeners {
			changed.Notify()
		}
	}
}

func (a *attachments) topic(conv *control.Conversation) func(*pb.Control) {
	if a.Kernel != nil {
		conv.Tasks.Go(func(ctx context.Context) { a.tell(ctx, conv) })
	}
	return func(m *pb.Control) {
		news := m.GetAttachments()
		if news == nil || len(news.GetByDefault())+len(news.GetDetached()) > roster.MaxRoutes {
			return
		}
		heard := make(map[netip.Prefix]lans.Reach)
		for reach, texts := range map[lans.Reach][]string{lans.ByDefault: news.GetByDefault(), lans.Detached: news.GetDetached()} {
			for _, text := range texts {
				p, _ := netip.ParsePrefix(text) // the zero Prefix is no subnet's
				heard[p] = max(heard[p], reach)
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.reaches[conv.Peer] = heard
	}
}

func (a *attachments) tell(ctx context.Context, conv *control.Conversation) {
	changed := task.NewSignal()
	a.mu.Lock()
	a.listeners[conv] = changed
	a.mu.Unlock()
	for ctx.Err() == nil {
		if own := a.all(a.Roster.Self()); len(own) > 0 {
			news := new(pb.Attachments)
			for p, reach := range own {
				switch reach {
				case lans.ByDefault:
					news.ByDefault = append(news.ByDefault, p.String())
				case lans.Detached:
					news.Detached = append(news.Detached, p.String())
				}
			}
			_ = conv.Send(&pb.Control{Body: &pb.Control_Attachments{Attachments: news}}) // the next conversation starts with it
		}
		task.Wait(ctx, changed)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.listeners, conv)
}
