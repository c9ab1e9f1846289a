package people

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const (
	topic = doctor.Topic(api.TopicAccess)
	// warnAhead is how long before its end a member is warned. A short sign-in is warned
	// of only in its last quarter, or it would be from the start.
	warnAhead = 7 * 24 * time.Hour
	// maxNamed is how many waiting members a notice names.
	maxNamed = 5
)

// Notices tells status and doctor how a node's access stands, and an admin who waits.
type Notices struct{ Roster ledger.View }

// Report adds a notice for each finding.
func (n Notices) Report(ctx context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(n.Check(ctx))...)
}

// Check finds nothing while all is well.
func (n Notices) Check(context.Context) []doctor.Finding {
	return findings(n.Roster.Current(), n.Roster.Self(), time.Now())
}

func findings(r *roster.Roster, self identity.ID, now time.Time) []doctor.Finding {
	me, _ := r.Member(self)
	return slices.Concat(approval(r, me), endDate(r, me, now), signIn(r, me, now), waiting(r, self))
}

func date(t time.Time) string { return t.Local().Format(time.DateTime) }

func askAdmin(r *roster.Roster, command string) string {
	return fmt.Sprintf("Ask for `tunneld %s` to be run on %s.", command, r.AdminNames(roster.RoleFull))
}

func approval(r *roster.Roster, me roster.Member) []doctor.Finding {
	if !me.Standing.Pending {
		return nil
	}
	return []doctor.Finding{doctor.Fail(topic, askAdmin(r, "members approve "+me.Name),
		"This machine waits for approval, and carries no traffic until then. Its ID is %s.", me.ID.Short())}
}

func endDate(r *roster.Roster, me roster.Member, now time.Time) []doctor.Finding {
	switch until, fix := me.Standing.Until, askAdmin(r, "members expire "+me.Name+" 7d"); {
	case me.Overstayed(now):
		return []doctor.Finding{doctor.Fail(topic, fix, "This machine's access ended on %s, so it carries no traffic until that is renewed.", date(until))}
	case !until.IsZero() && until.Sub(now) <= warnAhead:
		return []doctor.Finding{doctor.Warn(topic, fix, "This machine's access ends on %s.", date(until))}
	}
	return nil
}

func signIn(r *roster.Roster, me roster.Member, now time.Time) []doctor.Finding {
	const fix = "To renew it, run `tunneld login`."
	ahead := warnAhead
	if sso, on := r.SSO(); on && sso.Lasts > 0 {
		ahead = min(ahead, sso.Lasts/4)
	}
	switch expires := me.Person.Expires; {
	case me.Person.Ended || !expires.IsZero() && !now.Before(expires):
		return []doctor.Finding{doctor.Fail(topic, fix, "The sign-in of %s has ended, so this machine carries no traffic.", me.Person.User)}
	case !expires.IsZero() && expires.Sub(now) <= ahead:
		return []doctor.Finding{doctor.Warn(topic, fix, "The sign-in of %s ends on %s.", me.Person.User, date(expires))}
	}
	return nil
}

func waiting(r *roster.Roster, self identity.ID) []doctor.Finding {
	if r.Level() == roster.Level1 || r.Role(self) != roster.RoleFull {
		return nil
	}
	var names []string
	for m := range r.Members() {
		if m.Standing.Pending {
			names = append(names, fmt.Sprintf("%s (%s)", m.Name, strings.TrimSuffix("ID "+m.ID.Short()+", "+m.Person.User, ", ")))
		}
	}
	slices.Sort(names)
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more that `tunneld members` lists", more))
	}
	if len(names) == 0 {
		return nil
	}
	return []doctor.Finding{doctor.Warn(topic, "Run `sudo tunneld members approve NAME`, or `sudo tunneld members remove NAME`.",
		"Waiting for approval: %s.", strings.Join(names, ", "))}
}
