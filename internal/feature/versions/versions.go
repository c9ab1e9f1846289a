// Package versions keeps what the roster says of each member's software true, and
// tells of the members and servers that are too old for the session.
package versions

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

const (
	// The wait before reporting again doubles between these.
	minRetry, maxRetry = 500 * time.Millisecond, 5 * time.Minute
	// One member may add reportBurst entries to the roster, then one each reportInterval.
	reportBurst, reportInterval = 4, time.Minute
	// maxCalled is how many members an admin calls as it starts.
	maxCalled = 32
)

// Config is what a Service needs.
type Config struct {
	// Software is what this node runs.
	Software roster.Software
	Roster   ledger.View
	Signer   authority.Signer
	Control  control.Dialer
	Servers  *servers.Set
	Levels   *transport.Levels
	Tasks    *task.Group
	Log      *slog.Logger
}

// A Service brings its node's software to a full admin, and on one signs what others
// bring. A member knows that its report has arrived when the roster says so.
type Service struct {
	Config
	paces quota.Rates[identity.ID]
}

// New returns a Service that only answers, until Start.
func New(cfg Config) *Service {
	cfg.Software = roster.DecodeSoftware(cfg.Software.Encode()) // as the roster will have it
	return &Service{Config: cfg}
}

// Start is for a node that has dialled its servers. An admin's own entry is right when it returns.
func (s *Service) Start() {
	if s.signs() {
		if !s.recorded(s.Roster.Current()) {
			s.record(s.Roster.Self(), s.Software)
		}
		s.Tasks.Go(s.callOldMembers)
	}
	s.Tasks.Go(s.deliver)
}

func (s *Service) signs() bool { return ledger.Role(s.Roster) == roster.RoleFull }

func (s *Service) recorded(r *roster.Roster) bool {
	me, member := r.Member(s.Roster.Self())
	return !member || me.Software == s.Software
}

// listens reports whether a member would sign a report. An admin of the first release
// would not, and the roster shows when it has been upgraded.
func (s *Service) listens(r *roster.Roster, id identity.ID) bool {
	m, _ := r.Member(id)
	return r.Role(id) == roster.RoleFull && s.level(m) > roster.Level1
}

// level returns the highest that m reads: as it last stated here, or else as the roster says.
func (s *Service) level(m roster.Member) roster.Level {
	if stated := s.Levels.Stated(m.ID); stated != 0 {
		return stated
	}
	return max(m.Software.Level, roster.Level1)
}

func (s *Service) due(r *roster.Roster) bool {
	return !s.recorded(r) && (s.signs() || slices.ContainsFunc(r.Admins(), func(a roster.Admin) bool { return s.listens(r, a.ID) }))
}

func (s *Service) deliver(ctx context.Context) {
	for wait := minRetry; ledger.Await(ctx, s.Roster, s.due); {
		if s.signs() {
			s.record(s.Roster.Self(), s.Software)
		} else if conv, err := control.WithAdmin(ctx, s.Roster, s.Control); err == nil {
			s.report(conv)
		}
		// A report that holds earns no shorter wait: two copies of one machine would take turns.
		if !task.Sleep(ctx, wait) {
			return
		}
		wait = min(2*wait, maxRetry)
	}
}

func (s *Service) report(conv *control.Conversation) {
	if r := s.Roster.Current(); !s.recorded(r) && s.listens(r, conv.Peer) {
		conv.Post(&pb.Control{Body: &pb.Control_Software{Software: s.Software.Encode()}})
	}
}

// callOldMembers spares those that were upgraded while this admin was off the wait for
// their next try. Without servers, members come to the host by themselves.
func (s *Service) callOldMembers(ctx context.Context) {
	var old []identity.ID
	for m := range s.Roster.Current().Members() {
		if m.Guest == nil && m.Software.Level < s.Software.Level {
			old = append(old, m.ID)
		}
	}
	if len(old) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, servers.ReachTimeout)
	defer cancel()
	census, called := s.Servers.Census(ctx), 0
	for _, id := range old {
		if seen, _ := census.Of(id); seen.Online && called < maxCalled {
			s.Control.Open(id)
			called++
		}
	}
}

// Topic is the one on which reports travel.
func (s *Service) Topic(conv *control.Conversation) func(*pb.Control) {
	s.report(conv)
	if s.Levels.Stated(conv.Peer) == roster.Level1 { // it may have gone back to the first release
		conv.Tasks.Go(func(context.Context) { s.hear(conv.Peer, roster.Software{}) })
	}
	return func(m *pb.Control) {
		if software := m.GetSoftware(); software != nil {
			s.hear(conv.Peer, roster.DecodeSoftware(software))
		}
	}
}

func (s *Service) hear(peer identity.ID, software roster.Software) {
	m, ok := s.Roster.Current().Member(peer)
	if ok && m.Software != software && s.signs() && s.paces.Allow(peer, rate.Every(reportInterval), reportBurst) {
		s.record(peer, software)
	}
}

func (s *Service) record(member identity.ID, software roster.Software) {
	err := s.Signer.Change("up", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSoftware(key, member, software, time.Now())
	})
	if err != nil {
		s.Log.Warn("cannot record a member's version", "member", member.Short(), "err", err)
	}
}
