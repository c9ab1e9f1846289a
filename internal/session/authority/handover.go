package authority

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// handOverWait bounds the search for another admin.
const handOverWait = 5 * time.Second

// On a handover stream, an admin that is about to leave swaps rosters with another.
var handOverHeader = mux.Header{Kind: mux.Duplex, Method: "handover", Version: 1}

// HandOver gives this admin's roster to the other full admins, and reports whether one
// has taken it. What the admin that revokes this one has not seen is void.
func (a *Authority) HandOver(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	var (
		giving sync.WaitGroup
		taken  atomic.Bool
	)
	for _, heir := range Heirs(a.Roster.Current(), a.Roster.Self()) {
		giving.Go(func() {
			calling, cancel := context.WithTimeout(ctx, handOverWait)
			defer cancel()
			if s, err := a.Transport.Mux.Open(calling, heir, handOverHeader); err == nil && a.swapRosters(ctx, s) == nil {
				taken.Store(true)
			}
		})
	}
	giving.Wait()
	return taken.Load()
}

// Heirs returns the members other than self that are full admins.
func Heirs(r *roster.Roster, self identity.ID) (heirs []identity.ID) {
	for _, admin := range r.Admins() {
		if admin.Role == roster.RoleFull && admin.ID != self && r.Has(admin.ID) {
			heirs = append(heirs, admin.ID)
		}
	}
	return heirs
}

func (a *Authority) serveHandOver(s *mux.Stream) {
	if a.Roster.Current().Role(s.Peer()) != roster.RoleNone {
		a.serveSwap(s)
	}
}

// swapRosters sends the whole roster, takes in what the other end has made of the two, and closes s.
func (a *Authority) swapRosters(ctx context.Context, s *mux.Stream) error {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	if err := s.Send(a.Roster.Current().Since(roster.Head{})); err != nil {
		return err
	}
	merged, err := s.Next()
	if err != nil {
		return err
	}
	return a.Roster.Apply(merged)
}

func (a *Authority) serveSwap(s *mux.Stream) {
	_ = s.SetDeadline(time.Now().Add(exchangeTimeout)) // fails only on a dead stream
	if theirs, err := s.Next(); err == nil && a.Roster.Apply(theirs) == nil {
		_ = s.Send(a.Roster.Current().Since(roster.Head{})) // the opener sees that it has failed
	}
}
