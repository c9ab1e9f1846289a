package daemon

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/roster"
)

// A review looks reviewPeriod back, or as far as removals are undone, and lists maxDeeds.
const (
	reviewPeriod = 7 * 24 * time.Hour
	maxDeeds     = 50
)

// undoing has the kinds of event that a review lists, and how to undo each.
var undoing = map[roster.EventKind]string{
	roster.EventAdmitted:     "`tunneld members remove NAME`",
	roster.EventRemoved:      "unless it is back, have it join again with `tunneld invite --name NAME`",
	roster.EventRenamed:      "`tunneld members rename NAME NEW`",
	roster.EventTagged:       "`tunneld members tag NAME TAG...`",
	roster.EventApproved:     "see `tunneld routes`, then `tunneld routes revoke` or `tunneld routes approve`",
	roster.EventServers:      "see `tunneld servers`, then `tunneld servers remove` or `tunneld servers add`",
	roster.EventPolicy:       "find the earlier text with `tunneld policy show --at`, then `tunneld policy set FILE`",
	roster.EventInvited:      "nothing, since its invites are revoked",
	roster.EventRevoked:      "make another with `tunneld invite`",
	roster.EventAdminAdded:   "if `tunneld admins` still lists it, `tunneld admins remove NAME`",
	roster.EventAdminRemoved: "`tunneld admins add NAME`, which says if it must first join again",
	roster.EventSilence:      "`tunneld admins silence DURATION`",
	roster.EventExpiry:       "see `tunneld members`, then `tunneld members expire NAME WHEN`",
	roster.EventLetIn:        "`tunneld members expire NAME now`, or `tunneld members remove NAME`",
	roster.EventUserRemoved:  "`tunneld users allow EMAIL`",
	roster.EventDNS:          "`tunneld dns add`, `forward`, `remove` or `domain`",
	roster.EventUserAllowed:  "`tunneld users remove EMAIL`",
	roster.EventSSO:          "see `tunneld sso`, then `tunneld sso set` or `tunneld sso off`",
	roster.EventSignedIn:     "see `tunneld users`, then `tunneld members remove NAME`",
	roster.EventRestored:     "cannot be undone: a backup of that admin was used",
	roster.EventRecoveryKey:  "only that key can name another, with `tunneld recovery-key create FILE --replace OLD`",
}

// review says who has ceased to be an admin between two rosters, and what they did lately.
func (d *daemon) review(before, after *roster.Roster, self identity.ID, undoSince time.Time) api.Review {
	review := api.Review{Since: time.Now().Add(-reviewPeriod), Former: []api.Member{}, Returned: []api.Member{}}
	if !undoSince.IsZero() && undoSince.Before(review.Since) {
		review.Since = undoSince
	}
	former := map[identity.ID]string{}
	for _, admin := range before.Admins() {
		if after.Role(admin.ID) != roster.RoleNone {
			continue
		}
		m := describeKey(before, admin.ID)
		review.Former, former[m.ID] = append(review.Former, m), m.Name
		if after.Has(m.ID) {
			review.Notices = append(review.Notices, fmt.Sprintf("%s is still a member. If it is lost or stolen, run `sudo tunneld members remove %[1]s`.", m.Name))
		}
		if m.Host {
			review.Notices = append(review.Notices, fmt.Sprintf("If members meet through %s, add an outside rendezvous before it goes: see `tunneld servers`.", m.Name))
		}
	}
	for _, admin := range after.Admins() {
		if by, theirs := former[admin.By]; theirs && admin.ID != self {
			review.Notices = append(review.Notices, fmt.Sprintf("%s was made an admin by %s, and still is. If that is wrong, run `sudo tunneld admins remove %[1]s`.",
				describeKey(after, admin.ID).Name, by))
		}
	}
	for m := range after.Members() {
		if before.Removed(m.ID) {
			review.Returned = append(review.Returned, status.Member(after, m))
		}
	}
	events := slices.Collect(before.History(roster.Head{}))
	if before.Role(self) != roster.RoleNone {
		if all, err := d.store.History(); err == nil {
			events = all
		} else {
			review.Notices = append(review.Notices, fmt.Sprintf("Only the latest changes were reviewed, since the log cannot be read: %v.", err))
		}
	}
	review.Deeds = deeds(events, former, review.Since)
	review.Earlier = max(len(review.Deeds)-maxDeeds, 0)
	review.Deeds = review.Deeds[review.Earlier:]
	return review
}

// namedInvite finds the ID in the event of an invite or an admission.
var namedInvite = regexp.MustCompile(`invite \w+`)

// deeds picks the events of some admins, whose names it is given. An admission counts
// for the maker of its invite too, since any admin may have redeemed that.
func deeds(events []roster.Event, admins map[identity.ID]string, since time.Time) []api.Deed {
	makers := map[string]string{}
	for _, e := range events {
		if name, theirs := admins[e.By]; theirs && e.Kind == roster.EventInvited {
			makers[namedInvite.FindString(e.Detail)] = name
		}
	}
	list := []api.Deed{}
	for _, e := range events {
		name, theirs := admins[e.By]
		if !theirs && e.Kind == roster.EventAdmitted {
			name, theirs = makers[namedInvite.FindString(e.Detail)]
		}
		if undo, listed := undoing[e.Kind]; theirs && listed && !e.Time.Before(since) {
			list = append(list, api.Deed{Time: e.Time, Admin: name, Kind: string(e.Kind), Name: e.Name, Detail: e.Detail, Undo: undo})
		}
	}
	slices.SortStableFunc(list, func(a, b api.Deed) int { return a.Time.Compare(b.Time) })
	return list
}
