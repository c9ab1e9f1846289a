package signin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const probeTimeout = 5 * time.Second

// Report says on an admin what keeps sign-ins from being served or checked.
func (s *Service) Report(_ context.Context, report *api.Status) {
	report.Notices = append(report.Notices, s.Notices()...)
}

// Notices are those of Report.
func (s *Service) Notices() []string {
	if d := s.duty(s.Roster.Current()); d != nil {
		return doctor.Notices(s.troubles(d.SSO))
	}
	return nil
}

// Check also calls the provider, and looks at the invites.
func (s *Service) Check(ctx context.Context) (found []doctor.Finding) {
	r := s.Roster.Current()
	if d := s.duty(r); d != nil {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if _, err := s.provider(ctx, d.SSO, 0); err == nil {
			found = append(found, doctor.OK(doctor.TopicSignIn, "The provider %s answers.", d.Issuer))
		}
		found = append(found, s.troubles(d.SSO)...)
	}
	if ledger.Role(s.Roster) == roster.RoleFull {
		found = slices.Concat(found, deadInvite(r), s.deadTrusts(r))
	}
	return found
}

func (s *Service) troubles(sso roster.SSO) (found []doctor.Finding) {
	warn := func(fix, format string, args ...any) {
		found = append(found, doctor.Warn(doctor.TopicSignIn, fix, format, args...))
	}
	s.mu.Lock()
	unreached, failure, withheld := s.contact.err, s.passFailure(), maps.Clone(s.withheld)
	s.mu.Unlock()
	switch {
	case errors.Is(unreached, errNoClient):
		warn("Bring another admin up, or run `tunneld sso set` again.", "Nobody can sign in here: %v.", unreached)
	case unreached != nil:
		warn("Nobody loses access meanwhile. Check the provider, and this machine's way to it.", "Nobody can sign in or be checked here: %v.", unreached)
	case errors.Is(failure, errInDoubt):
		warn("Bring the other admins up, or remove those that are gone.", "Some sign-ins cannot be checked: %v.", failure)
	case failure != nil:
		warn("Nobody loses access meanwhile. Check the provider, and the settings in `tunneld sso`.", "Some sign-ins cannot be checked: %v.", failure)
	}
	var unchecked, overdue, lacking []string
	for m := range s.Roster.Current().Members() {
		if e, ok := s.secrets.of(m, sso); !ok && signedIn(m) {
			unchecked = append(unchecked, m.Name)
		} else if ok && time.Since(e.Checked) > checkWithin {
			overdue = append(overdue, m.Name)
		}
		for _, group := range withheld[m.ID] {
			lacking = append(lacking, group+" for "+m.Name)
		}
	}
	if len(unchecked) > 0 {
		warn("Let the client have refresh tokens at the provider, and run `tunneld login` on each, or renew it on the self-service page. Until then, use `tunneld users remove` for a leaver.",
			"This admin has no refresh token for the sign-in of %s, so disabling its owner at the provider has no effect before it ends.", some(unchecked))
	}
	if len(overdue) > 0 {
		warn("Until it is, use `tunneld users remove` for a leaver.",
			"The sign-in of %s has not been checked with the provider for over %.0f minutes.", some(overdue), checkWithin.Minutes())
	}
	if len(lacking) > 0 {
		warn("Change the groups at the provider, or the policy.",
			"The provider names groups that are withheld, since they would fail a test with always = true: %s.", some(lacking))
	}
	if err := s.secrets.saveError(); err != nil {
		warn("The daemon keeps trying.", "The latest secrets of sign-ins are not yet saved: %v.", err)
	}
	return found
}

func some(names []string) string {
	const mostNamed = 5
	if len(names) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed], ", "), len(names)-mostNamed)
	}
	return strings.Join(names, ", ")
}

func deadInvite(r *roster.Roster) []doctor.Finding {
	if _, on := r.SSO(); !on {
		return nil
	}
	if _, open := invite.OfSignIn(r); open {
		return nil
	}
	return []doctor.Finding{doctor.Warn(doctor.TopicSignIn, "Run `tunneld sso set` again for a new one.",
		"The sign-in invite was revoked, by hand or with its admin, so no new machine can sign in. `tunneld login` still works.")}
}

// deadTrusts finds those that ended with their admin, and have no successor.
func (s *Service) deadTrusts(r *roster.Roster) (found []doctor.Finding) {
	all := trusts(r)
	for _, dead := range all {
		if !dead.Revoked || slices.ContainsFunc(all, func(inv roster.Invite) bool { return !inv.Revoked && reflect.DeepEqual(inv.Trust, dead.Trust) }) {
			continue
		}
		byHand, _ := s.Store.History(roster.EventRevoked) // a damaged store shows elsewhere
		if !slices.ContainsFunc(byHand, func(e roster.Event) bool { return e.Detail == "invite "+dead.ID() }) {
			found = append(found, doctor.Warn(doctor.TopicSignIn, "Run `tunneld sso trust` again, and give the jobs its new invite.",
				"The trust %s in %s was revoked with its admin's invites, and admits nobody.", dead.ID(), dead.Trust.Issuer))
		}
	}
	return found
}

func trusts(r *roster.Roster) []roster.Invite {
	all := slices.DeleteFunc(slices.Collect(r.Invites()), func(inv roster.Invite) bool { return inv.Trust == nil })
	slices.SortStableFunc(all, func(a, b roster.Invite) int { return a.Created.Compare(b.Created) })
	return all
}

// Describe returns what the roster says of sign-in.
func Describe(r *roster.Roster) api.SSO {
	d := api.SSO{Trusts: []api.Trust{}, Notices: doctor.Notices(deadInvite(r))}
	if sso, on := r.SSO(); on {
		d.Provider = &api.Provider{
			Issuer: sso.Issuer, ClientID: sso.ClientID, Allow: sso.Allow, Lasts: sso.Lasts,
			Scopes: sso.Scopes, GroupsClaim: sso.GroupsClaim, TrustAddresses: sso.TrustAddresses,
		}
	}
	if inv, open := invite.OfSignIn(r); open {
		d.Invite, d.InviteID = inv.String(), inv.Key().Short()
	}
	for _, inv := range trusts(r) {
		d.Trusts = append(d.Trusts, DescribeTrust(inv))
	}
	return d
}

// DescribeTrust describes the invite of one.
func DescribeTrust(inv roster.Invite) api.Trust {
	issued := status.Invite(inv)
	return api.Trust{
		ID: issued.ID, State: issued.State, Used: issued.Used,
		TrustTerms: api.TrustTerms{Issuer: inv.Trust.Issuer, Audience: inv.Trust.Audience, Claims: inv.Trust.Claims, Tags: issued.Tags},
	}
}
