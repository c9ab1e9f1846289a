package routing

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

const (
	// The wait before offering again doubles between these.
	minOfferRetry, maxOfferRetry = 500 * time.Millisecond, 15 * time.Second
	// One member may add offerBurst records to the roster, then one each offerInterval.
	offerBurst, offerInterval = 32, time.Second
)

// offers bring what members offer to route to an admin, which writes it in the
// roster. A member knows that it has arrived when the roster says so.
type offers struct {
	*Service
	wake  task.Signal // the offer has changed, or an admin has turned up
	paces quota.Rates[identity.ID]
}

func (o *offers) recorded(r *roster.Roster) bool {
	me, _ := r.Member(o.Roster.Self())
	offered := o.offered.Load().Routes
	if o.hostIsOld(r) {
		offered.Mapped = me.Offered.Mapped
	}
	return me.Offered.Equal(offered)
}

func (o *offers) deliver(ctx context.Context) {
	for wait := minOfferRetry; ; {
		r, changed := o.Roster.Watch()
		var retry <-chan time.Time
		if o.recorded(r) {
			wait = minOfferRetry
		} else {
			o.send(ctx)
			retry, wait = time.After(wait), min(2*wait, maxOfferRetry)
		}
		select {
		case <-changed:
		case <-retry:
		case <-o.wake:
		case <-ctx.Done():
			return
		}
	}
}

// send may fail in silence: deliver tries again, and `routes` shows the wait.
func (o *offers) send(ctx context.Context) {
	if ledger.Role(o.Roster) == roster.RoleFull {
		o.record(o.Signer, o.Roster.Self(), o.offered.Load().Routes)
		return
	}
	conv, err := control.WithAdmin(ctx, o.Roster, o.Control)
	if err != nil {
		return
	}
	_ = conv.Send(&pb.Control{Body: &pb.Control_RouteOffer{RouteOffer: o.offered.Load().Message()}})
}

func (o *offers) record(signer authority.Signer, member identity.ID, routes roster.Routes) {
	err := signer.Change("routes offer", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.OfferRoutes(key, member, routes, time.Now())
	})
	if err != nil {
		o.Log.Debug("refused an offer of routes", "peer", member.Short(), "err", err)
	}
}

func (o *offers) topic(conv *control.Conversation) func(*pb.Control) {
	if o.Roster.Current().Role(conv.Peer) == roster.RoleFull {
		o.wake.Notify()
	}
	return func(m *pb.Control) {
		offer := m.GetRouteOffer()
		if offer == nil || ledger.Role(o.Roster) != roster.RoleFull || !o.paces.Allow(conv.Peer, rate.Every(offerInterval), offerBurst) {
			return
		}
		if routes, err := roster.ParseOffer(offer); err == nil {
			o.record(o.Signer, conv.Peer, routes)
		}
	}
}
