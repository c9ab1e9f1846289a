package versions

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// maxNamed is how many members a notice names.
const maxNamed = 10

// Report tells of the servers and members that are too old for the session.
func (s *Service) Report(ctx context.Context, report *api.Status) {
	for _, f := range s.Check(ctx) {
		report.Notices = append(report.Notices, f.Text+" "+f.Fix)
	}
}

// Check finds the same.
func (s *Service) Check(context.Context) (findings []doctor.Finding) {
	r := s.Roster.Current()
	if r.Level() == roster.Level1 {
		return nil
	}
	for _, server := range s.Servers.Below(r.Level()) {
		findings = append(findings, doctor.Finding{
			Topic: doctor.TopicServer, Verdict: doctor.VerdictFail,
			Text: fmt.Sprintf("The rendezvous at %s is too old for the session, which is at level %d: it hears of no joins or removals.",
				strings.Join(server.Addrs, ", "), r.Level()),
			Fix: "Upgrade tunneld on that server.",
		})
	}
	if names := s.shutOut(r); len(names) > 0 {
		if len(names) > maxNamed {
			names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
		}
		findings = append(findings, doctor.Finding{
			Topic: doctor.TopicDaemon, Verdict: doctor.VerdictWarn,
			Text: fmt.Sprintf("Shut out, as too old for the session's level %d: %s.", r.Level(), strings.Join(names, ", ")),
			Fix:  "Upgrade tunneld there, and each is back as it was.",
		})
	}
	return findings
}

// shutOut names all such members to an admin, and to others those that they have refused.
func (s *Service) shutOut(r *roster.Roster) (names []string) {
	admin := ledger.Role(s.Roster) != roster.RoleNone
	for m := range r.Members() {
		if s.tooOld(r, m) && (admin || s.Levels.Stated(m.ID) != 0) {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *Service) tooOld(r *roster.Roster, m roster.Member) bool {
	return m.Guest == nil && m.ID != s.Roster.Self() && s.level(m) < r.Level()
}

// Limits says that peer is shut out, or returns "". It answers pings all the same.
func (s *Service) Limits(peer roster.Member) string {
	if !s.tooOld(s.Roster.Current(), peer) {
		return ""
	}
	return fmt.Sprintf("No traffic passes, since the tunneld on %s is too old for the session; upgrade it there.", peer.Name)
}
