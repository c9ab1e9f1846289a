package node

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/gossip"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
	"tunneld/rendezvous"
)

const (
	firstAppeal, slowestAppeal = 4 * time.Second, time.Hour
	appealLife                 = 30 * 24 * time.Hour
	// appealPeers is how many recent peers are asked, besides the admins.
	appealPeers = 4
)

// AppealPauses yields the wait before each of a removed machine's appeals. It adds them
// up and ignores the removal's date, which a stolen admin can forge.
func AppealPauses() iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		for limit, waited := firstAppeal, time.Duration(0); waited < appealLife; limit = min(2*limit, slowestAppeal) {
			pause := limit/2 + rand.N(limit/2) // a thief may have removed thousands at once
			if waited += pause; !yield(pause) {
				return
			}
		}
	}
}

// Appeal asks whether this machine's removal still stands, with no interface. It returns
// nil once the store says that it does not, so that [Resume] will work, and
// [rendezvous.ErrRemoved] if it does or nobody answers. At level 1 it asks nobody.
func Appeal(ctx context.Context, cfg Config) error {
	key, r, member, err := cfg.Store.Membership()
	if err != nil {
		return err
	}
	if !member || r.Level() == roster.Level1 {
		return rendezvous.ErrRemoved
	}
	n := newNode(cfg, key, ledger.Resume(cfg.Store, key, r, cfg.Log))
	defer n.Close()
	if err := n.listen(nil); err != nil {
		return err
	}
	if !n.appeal(ctx, r) {
		return rendezvous.ErrRemoved
	}
	return cfg.Store.UpdatePrefs(func(p *store.Prefs) { p.Removed = identity.ID{} })
}

// appeal takes news from servers and peers, which give none to a node that they have
// as removed.
func (n *Node) appeal(ctx context.Context, stored *roster.Roster) bool {
	t, self := n.Transport, n.Roster.Self()
	ctx, settle := context.WithTimeout(ctx, servers.ReachTimeout)
	defer settle()
	// Where an admin's word was all the news, the stored roster still lists this node.
	voided := func(r *roster.Roster) bool {
		return r.Has(self) && (!stored.Has(self) || !slices.Equal(r.Pins(), stored.Pins()))
	}
	n.tasks.Go(func(context.Context) {
		ledger.Await(ctx, n.Roster, voided)
		settle()
	})
	n.callPeers(stored, func(_ identity.ID, err error) {
		if refusal, ok := errors.AsType[*mux.Error](err); ok && refusal.Code == transport.CodeRemoved && stored.Serverless() {
			settle()
		}
	})
	t.Servers.Use(stored.Servers())

	if !stored.Serverless() {
		switch err := t.Servers.Ready(ctx); {
		case err == nil && n.Roster.Current().Has(self):
			return true
		case errors.Is(err, rendezvous.ErrRemoved):
			settle()
		}
	}
	<-ctx.Done()
	return voided(n.Roster.Current())
}

// callPeers gossips with the admins and a few recent peers, and does nothing else.
func (n *Node) callPeers(r *roster.Roster, failed func(identity.ID, error)) {
	t := n.Transport
	n.Control = control.New(control.Config{Roster: n.Roster, Mux: t.Mux, Drop: t.Drop, Failed: failed, Tasks: n.tasks, Log: n.cfg.Log})
	n.Control.Handle(gossip.Topic(n.Roster, n.cfg.Log))
	n.Control.Start()
	n.onClose(n.Control.Close)
	t.OnCall(n.Control.Open)
	t.Accept(true)
	for _, admin := range r.Admins() {
		if admin.ID != n.Roster.Self() {
			n.Control.Open(admin.ID)
		}
	}
	for _, peer := range t.Book.Recent(appealPeers) {
		n.Control.Open(peer.ID)
	}
}
