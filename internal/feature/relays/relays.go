// Package relays lets members carry each other's traffic. It tells the socket which members
// relay and for whom this one does, and has the commands that name them.
package relays

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// Config is what a Service needs.
type Config struct {
	Roster    ledger.View
	Signer    authority.Signer
	Transport *transport.Transport
	Status    func(context.Context) api.Status
	// Mapped returns the address that the router forwards to this node, or zero.
	Mapped   func(context.Context) netip.AddrPort
	Counters *tally.Counters
	Tasks    *task.Group
	Log      *slog.Logger
}

// A Service keeps its node's socket in step with the roster.
type Service struct {
	Config
	listed []identity.ID // what the socket was last told

	mu            sync.Mutex
	limit         settings.Rate
	droppedBefore uint64 // the limit was set
}

// Start returns a Service that is at work.
func Start(cfg Config) *Service {
	s := &Service{Config: cfg}
	s.Transport.RelayIf((&rule{roster: s.Roster, unlinked: s.Transport.Unlinked}).allows)
	s.Transport.Mux.Handle(header, s.serve)
	s.Roster.Follow(s.follow)
	s.Tasks.Go(s.keepAddresses)
	return s
}

func (s *Service) follow(d roster.Diff) {
	var ids []identity.ID
	for _, m := range active(d.After) {
		ids = append(ids, m.ID)
	}
	if !slices.Equal(ids, s.listed) {
		s.listed = ids
		s.Transport.Socket.SetRelays(ids)
	}
}

// active returns the relays that have access.
func active(r *roster.Roster) []roster.Member {
	return slices.DeleteFunc(r.Relays(), func(m roster.Member) bool { return !m.Active(time.Now()) })
}

// SetLimit bounds all that this node passes on.
func (s *Service) SetLimit(limit settings.Rate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit != s.limit {
		s.limit, s.droppedBefore = limit, s.Counters.Drops[tally.RateLimit].Load()
		s.Transport.Socket.SetRelayLimit(int64(limit))
	}
}

// Report says what this node has carried, if it is a relay.
func (s *Service) Report(_ context.Context, report *api.Status) {
	if s.Roster.Current().Relay(s.Roster.Self()) == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	report.Relaying = &api.Relaying{Bytes: s.Counters.Relayed.Bytes.Load(), Packets: s.Counters.Relayed.Packets.Load(), Limit: int64(s.limit)}
	if s.limit > 0 {
		report.Relaying.Dropped = s.Counters.Drops[tally.RateLimit].Load() - s.droppedBefore
	}
}
