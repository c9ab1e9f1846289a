package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/session/roster"
)

// minHash is how many digits of a policy's hash must be given.
const minHash = 6

// events returns the log as far as this machine has it, and at least the events of these kinds.
func (d *daemon) events(kinds ...roster.EventKind) (*roster.Roster, []roster.Event, error) {
	key, r, err := d.membership()
	if err != nil {
		return nil, nil, err
	}
	if r.Role(key.ID()) != roster.RoleNone {
		events, err := d.store.History(kinds...)
		return r, events, err
	}
	events := slices.Collect(r.History(roster.Head{}))
	roster.SortLog(events)
	return r, events, nil
}

func (d *daemon) history(context.Context, api.None) (log api.Log, err error) {
	r, events, err := d.events()
	if err != nil {
		return log, err
	}
	voided := r.Voided(events)
	for _, e := range events {
		log.Events = append(log.Events, api.Event{
			Time: e.Time, Kind: string(e.Kind), Member: e.Member, Name: e.Name, Detail: e.Detail,
			By: e.By, Admin: e.Admin, User: e.User, Void: voided(e),
		})
	}
	return log, nil
}

func (d *daemon) pastPolicy(_ context.Context, req api.PastPolicyRequest) (api.Policy, error) {
	if req.Time.IsZero() == (req.Hash == "") || req.Hash != "" && len(req.Hash) < minHash {
		return api.Policy{}, api.Errorf(api.CodeInvalid, "give a time, or at least %d digits of a SHA-256 that `tunneld log` shows", minHash)
	}
	r, events, err := d.events(roster.EventCreated, roster.EventPolicy, roster.EventAdminRemoved, roster.EventRecovered)
	if err != nil {
		return api.Policy{}, err
	}
	var label string
	if req.Hash != "" {
		label, err = labelWithHash(r, events, strings.ToLower(req.Hash))
	} else {
		label, err = labelAt(r, events, req.Time)
	}
	if err != nil || label == roster.NoPolicy {
		return api.Policy{}, err
	}
	for _, text := range r.PolicyTexts() {
		if roster.PolicyLabel(text) == label {
			return api.Policy{Set: true, Source: text}, nil
		}
	}
	text, err := d.store.PolicyText(label)
	if err == nil && text == "" {
		err = fmt.Errorf("this machine lacks the text of that policy (%s); admins keep the texts, unless an older tunneld replaced them: try on %s",
			label, r.AdminNames(roster.RoleAdmit))
	}
	return api.Policy{Set: true, Source: text}, err
}

func labelWithHash(r *roster.Roster, events []roster.Event, hash string) (string, error) {
	var labels []string
	for _, text := range r.PolicyTexts() {
		labels = append(labels, roster.PolicyLabel(text))
	}
	for _, e := range events {
		if e.Kind == roster.EventPolicy {
			labels = append(labels, e.Detail)
		}
	}
	labels = slices.DeleteFunc(labels, func(label string) bool {
		known := roster.PolicyHash(label)
		return known == "" || !strings.HasPrefix(known, hash) && !strings.HasPrefix(hash, known)
	})
	slices.Sort(labels)
	switch labels = slices.Compact(labels); len(labels) {
	case 0:
		return "", fmt.Errorf("no policy in the log has the SHA-256 %.80q; see `tunneld log`", hash)
	case 1:
		return labels[0], nil
	}
	return "", fmt.Errorf("the SHA-256 of %d policies begins with %s; give all the digits that `tunneld log` shows", len(labels), hash)
}

// labelAt returns that of the last policy that was set by then, and is not void.
func labelAt(r *roster.Roster, events []roster.Event, t time.Time) (string, error) {
	voided := r.Voided(events)
	for _, e := range slices.Backward(events) {
		switch {
		case e.Time.After(t) || voided(e):
		case e.Kind == roster.EventPolicy && r.Role(e.By) != roster.RoleAdmit:
			return e.Detail, nil
		case e.Kind == roster.EventCreated:
			return roster.NoPolicy, nil
		}
	}
	return "", fmt.Errorf("the log on this machine does not reach back to %s; see `tunneld log`, which is whole on an admin", t.Format(time.DateTime))
}
