package node

import (
	"context"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/pb"
	"tunneld/internal/quota"
	"tunneld/internal/roster"
)

const (
	// The wait before offering again doubles between these.
	minOfferRetry, maxOfferRetry = 500 * time.Millisecond, 15 * time.Second
	// One member may add offerBurst records to the roster, then one each offerInterval.
	offerBurst, offerInterval = 32, time.Second
)

// offers bring what members offer to route to the host, which writes it in the
// roster. A member knows that it has arrived when the roster says so.
type offers struct {
	*core
	control *control
	wake    bell // the offer has changed, or the host has turned up
	paces   quota.Rates[identity.ID]
}

func (o *offers) recorded(r *roster.Roster) bool {
	me, _ := r.Member(o.self)
	return me.Offered.Equal(*o.offered.Load())
}

func (o *offers) deliver(ctx context.Context) {
	for wait := minOfferRetry; ; {
		r, changed := o.ledger.watch()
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
	if o.hosting() {
		o.record(o.self, *o.offered.Load())
		return
	}
	conv, err := o.control.connect(ctx, o.host)
	if err != nil {
		return
	}
	routes := o.offered.Load()
	offer := &pb.RouteOffer{Exit: routes.Exit}
	for _, p := range routes.Prefixes {
		offer.Prefixes = append(offer.Prefixes, p.String())
	}
	_ = conv.send(&pb.Control{Body: &pb.Control_RouteOffer{RouteOffer: offer}})
}

func (o *offers) record(member identity.ID, routes roster.Routes) {
	err := o.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		return r.OfferRoutes(o.key, member, routes, time.Now())
	})
	if err != nil {
		o.Log.Debug("refused an offer of routes", "peer", member.Short(), "err", err)
	}
}

func (o *offers) topic(conv *conversation) func(*pb.Control) {
	if conv.peer == o.host {
		o.wake.ring()
	}
	return func(m *pb.Control) {
		offer := m.GetRouteOffer()
		if offer == nil || !o.hosting() || len(offer.GetPrefixes()) > roster.MaxRoutes ||
			!o.paces.Allow(conv.peer, rate.Every(offerInterval), offerBurst) {
			return
		}
		routes := roster.Routes{Exit: offer.GetExit()}
		for _, text := range offer.GetPrefixes() {
			p, _ := netip.ParsePrefix(text) // the roster refuses the zero Prefix
			routes.Prefixes = append(routes.Prefixes, p)
		}
		o.record(conv.peer, routes)
	}
}

// await returns once the roster has the offer, or ctx has ended.
func (o *offers) await(ctx context.Context) {
	for r, changed := o.ledger.watch(); !o.recorded(r); r, changed = o.ledger.watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
