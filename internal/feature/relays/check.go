package relays

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/roster"
	"tunneld/punch"
)

const (
	// directTimeout is how long a direct path to a relay may take.
	directTimeout = 3 * time.Second
	directPoll    = 50 * time.Millisecond
	// maxCandidates is how many members the servers are asked about.
	maxCandidates = 32
)

// Check tries each relay. If none is of use and one would help, it suggests a member.
func (s *Service) Check(ctx context.Context) []doctor.Finding {
	var checks []doctor.Checker
	for _, m := range s.Roster.Current().Relays() {
		checks = append(checks, func(ctx context.Context) []doctor.Finding { return []doctor.Finding{s.checkRelay(ctx, m)} })
	}
	findings := doctor.Run(ctx, checks...)
	if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Verdict == doctor.VerdictOK }) {
		return findings
	}
	return append(findings, s.suggest(ctx)...)
}

func (s *Service) checkRelay(ctx context.Context, m roster.Member) doctor.Finding {
	if err := s.Roster.Current().WhyInactive(m.ID, time.Now()); err != nil {
		return doctor.Warn(doctor.TopicRelays, fmt.Sprintf("Renew it, or run `sudo tunneld relays remove %s` on an admin.", m.Name),
			"The relay %s has no access, and so carries nothing.", m.Name)
	}
	switch {
	case m.ID == s.Roster.Self() && !reachedByAll(s.Roster.Current(), m.ID) && len(s.openAddrs(ctx)) == 0:
		// A port that was forwarded by hand cannot be seen from here, so this is no warning.
		return doctor.OK(doctor.TopicRelays, "This machine is a relay, behind a NAT. Unless UDP %d is forwarded to it, "+
			"members cannot find it while every rendezvous is down.", s.Transport.Socket.Port())
	case m.ID == s.Roster.Self():
		return doctor.OK(doctor.TopicRelays, "This machine is a relay.")
	case s.reaches(ctx, m.ID):
		return doctor.OK(doctor.TopicRelays, "The relay %s answers directly, in %.1f ms.", m.Name, s.Transport.Socket.Path(m.ID).RTT.Seconds()*1000)
	}
	return unreached(m)
}

func unreached(m roster.Member) doctor.Finding {
	return doctor.Warn(doctor.TopicRelays, "Check that tunneld is up there, and that its UDP port is open to the internet.",
		"The relay %s cannot be reached directly, so it carries nothing for this machine.", m.Name)
}

// reaches reports whether a member is this node, or soon answers on a direct path.
func (s *Service) reaches(ctx context.Context, id identity.ID) bool {
	if id == s.Roster.Self() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, directTimeout)
	defer cancel()
	for {
		if path, err := s.Transport.Socket.Ping(ctx, id); err == nil && path.Kind == punch.Direct {
			return true
		} else if !task.Sleep(ctx, directPoll) {
			return false
		}
	}
}

func (s *Service) suggest(ctx context.Context) []doctor.Finding {
	r, report := s.Roster.Current(), s.Status(ctx)
	if slices.ContainsFunc(report.Servers, func(server api.Server) bool { return server.TCP }) {
		return nil // members relay only UDP
	}
	served := slices.ContainsFunc(report.Servers, func(server api.Server) bool { return server.Connected })
	needy := func(peer api.Peer) bool {
		return peer.Path == api.PathRelay || peer.Path == api.PathUnreachable && !served && (peer.Online || !r.Serverless())
	}
	i := slices.IndexFunc(report.Peers, func(peer api.Peer) bool {
		m, _ := r.Member(peer.ID)
		return needy(peer) && !s.tooOld(m) && (!served || s.locate(ctx, m.ID).Observed.IsValid())
	})
	if i < 0 {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(report.Peers), func(peer api.Peer) bool { return !peer.Online || needy(peer) })
	m, ok := s.candidate(ctx, others)
	if !ok {
		return nil
	}
	fix := fmt.Sprintf("Run `sudo tunneld relays add %s` on %s.", m.Name, r.AdminNames(roster.RoleFull))
	trouble := "is relayed by a rendezvous, however far away that is"
	if report.Peers[i].Path == api.PathUnreachable {
		trouble = "cannot be reached, and there is no rendezvous to relay"
	}
	return []doctor.Finding{doctor.Warn(doctor.TopicRelays, fix, "%s %s. %s is open to other members, and would make a good relay.", report.Peers[i].Name, trouble, m.Name)}
}

// candidate returns this node or the nearest of some peers, if that is open and could relay.
func (s *Service) candidate(ctx context.Context, peers []api.Peer) (roster.Member, bool) {
	distance := func(peer api.Peer) float64 { return cmp.Or(peer.RTTms, math.MaxFloat64) }
	slices.SortStableFunc(peers, func(a, b api.Peer) int { return cmp.Compare(distance(a), distance(b)) })
	peers = slices.Insert(peers, 0, api.Peer{Member: api.Member{ID: s.Roster.Self()}})

	var fit []roster.Member
	for _, peer := range peers {
		m, ok := s.Roster.Current().Member(peer.ID)
		if ok && m.Relay == nil && !m.Ephemeral && s.unfit(m) == nil && len(fit) < maxCandidates {
			fit = append(fit, m)
		}
	}
	open := make([]bool, len(fit))
	var looking sync.WaitGroup
	for i, m := range fit {
		looking.Go(func() { open[i] = s.isOpen(ctx, m.ID) })
	}
	looking.Wait()
	if i := slices.Index(open, true); i >= 0 {
		return fit[i], true
	}
	return roster.Member{}, false
}

// isOpen reports whether others can reach a member unasked. One with a rendezvous inside
// does not count, since it relays already.
func (s *Service) isOpen(ctx context.Context, id identity.ID) bool {
	switch r := s.Roster.Current(); {
	case reachedByAll(r, id):
		return true
	case id == s.Roster.Self():
		return roster.IndexOfServer(r.Servers(), s.Transport.Servers.Embedded.ID) < 0 && len(s.openAddrs(ctx)) > 0
	}
	at := s.locate(ctx, id)
	return isPublic(at.Observed) && slices.Contains(at.Private, at.Observed)
}

// reachedByAll reports whether id hosts a session that has no server to meet at.
func reachedByAll(r *roster.Roster, id identity.ID) bool { return r.Serverless() && id == r.Host().ID }
