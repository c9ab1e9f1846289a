// Package alerts tells status and doctor of trouble with a session's admins. A session
// at level 1 has none.
package alerts

import (
	"cmp"
	"context"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const (
	// disputeLife is how long a dispute is shown after its other side was last heard.
	disputeLife = 24 * time.Hour
	// deposedLife is how long a machine says that it is an admin no more.
	deposedLife = 30 * 24 * time.Hour
)

// Alerts reads a node's ledger.
type Alerts struct{ Roster *ledger.Ledger }

// Report adds a notice for each finding.
func (a Alerts) Report(ctx context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(a.Check(ctx))...)
}

// Check finds nothing while all is well.
func (a Alerts) Check(context.Context) []doctor.Finding {
	r, self, now := a.Roster.Current(), a.Roster.Self(), time.Now()
	latest, _ := a.Roster.Dispute()
	return slices.Concat(silence(r, now), dispute(r, latest, now), lostPolicy(r, self), deposed(r, self, now))
}

func date(t time.Time) string { return t.Local().Format(time.DateTime) }

func silence(r *roster.Roster, now time.Time) []doctor.Finding {
	if !r.Silent(now) {
		return nil
	}
	since := "at any time that fits this machine's clock"
	if heard := r.Heard(now); !heard.IsZero() {
		since = "since " + date(heard)
	}
	fix := "Bring " + r.AdminNames(roster.RoleAdmit) + " up, and check this machine's clock."
	if r.Silence().Strict {
		return []doctor.Finding{doctor.Fail(doctor.TopicAdmins, fix, "No admin has been heard %s. The session is strict, so this machine denies all traffic until one is.", since)}
	}
	return []doctor.Finding{doctor.Warn(doctor.TopicAdmins, fix, "No admin has been heard %s, so this machine may have missed removals.", since)}
}

func dispute(r *roster.Roster, d ledger.Dispute, now time.Time) []doctor.Finding {
	if now.Sub(d.Heard) > disputeLife || r.Settles(d.Roster, d.Forked) {
		return nil
	}
	if d.Forked == (identity.ID{}) {
		return []doctor.Finding{doctor.Warn(doctor.TopicAdmins,
			"Check `tunneld admins`. If the members are split, `tunneld recovery-key use FILE` on a machine that you trust brings them together.",
			"Two admins have removed each other, or there are two recovery keys. This machine sides with %s, and another does not.", r.AdminNames(roster.RoleFull))}
	}
	admin, _ := r.Member(d.Forked)
	name := cmp.Or(admin.Name, d.Forked.Short())
	return []doctor.Finding{doctor.Warn(doctor.TopicAdmins,
		"If its disk was copied, stop the copy, and it mends this by itself. If not, run `tunneld admins remove "+name+"` on another admin.",
		"The admin %s has signed two histories, so members disagree on its changes.", name)}
}

func lostPolicy(r *roster.Roster, self identity.ID) []doctor.Finding {
	own, lost := r.LostPolicy(self)
	if !lost || own.Source == r.Policy().Source {
		return nil
	}
	const fix = "This stays until you run `tunneld policy set` or `tunneld policy clear`."
	if own.Source == "" {
		return []doctor.Finding{doctor.Warn(doctor.TopicAdmins, fix, "The policy was cleared here, but another admin set one meanwhile, which is in force.")}
	}
	return []doctor.Finding{doctor.Warn(doctor.TopicAdmins, fix,
		"The policy that was set here lost to another admin's, which was made without seeing it. `tunneld policy show --at %s` prints the lost one.",
		roster.PolicyHash(roster.PolicyLabel(own.Source)))}
}

func deposed(r *roster.Roster, self identity.ID, now time.Time) []doctor.Finding {
	by, when, ok := r.Deposed(self)
	if !ok || now.Sub(when) > deposedLife {
		return nil
	}
	return []doctor.Finding{doctor.Warn(doctor.TopicAdmins, "Run the session's commands on "+r.AdminNames(roster.RoleFull)+".",
		"This machine is no longer an admin: %s revoked it on %s, and changes from here that it had not seen are void.", by, date(when))}
}
