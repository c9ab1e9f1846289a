package authority

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// InviteAtLevel2 is Invite, for terms that need that level.
func (a *Authority) InviteAtLevel2(ctx context.Context, terms roster.Invite, force bool) (issued Issued, err error) {
	err = a.ChangeAtLevel2(ctx, "invite", force, a.issue(terms, &issued))
	return issued, err
}

// ExpireMember sets when a member's access ends: never if until is zero, and at once if it has passed.
func (a *Authority) ExpireMember(ctx context.Context, who string, until time.Time, force bool) (roster.Member, error) {
	return a.editStanding(ctx, "members expire", who, force, func(r *roster.Roster, m roster.Member) (roster.Standing, error) {
		if !until.IsZero() && r.Role(m.ID) != roster.RoleNone {
			return m.Standing, fmt.Errorf("%s is an admin, and could undo its own end date; run `tunneld admins remove %[1]s` first", m.Name)
		}
		return roster.Standing{Until: until, Lapsed: !until.IsZero() && !until.After(time.Now()), Pending: m.Standing.Pending}, nil
	})
}

// ApproveMember lets in a joiner that was held. It leaves any other member as it is.
func (a *Authority) ApproveMember(ctx context.Context, who string) (roster.Member, error) {
	return a.editStanding(ctx, "members approve", who, false, func(_ *roster.Roster, m roster.Member) (roster.Standing, error) {
		m.Standing.Pending = false
		return m.Standing, nil
	})
}

type standingEdit func(*roster.Roster, roster.Member) (roster.Standing, error)

// editStanding returns the member as it is afterwards. Only a real change raises the level.
func (a *Authority) editStanding(ctx context.Context, command, who string, force bool, edit standingEdit) (edited roster.Member, err error) {
	change := OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		standing, err := edit(r, m)
		if edited = m; err != nil || standing == m.Standing {
			return r, err
		}
		if m.ID == key.ID() && hasOtherFullAdmin(r, m.ID) {
			return nil, fmt.Errorf("an admin cannot renew itself; run `tunneld %s` on another full admin", command)
		}
		if r, err = r.SetStanding(key, m.ID, standing, time.Now()); err == nil {
			edited, _ = r.Member(m.ID)
		}
		return r, err
	})
	if err = a.enforceAtLevel2(ctx, command, force, change); err == nil && edited.Guest == nil && edited.ID != a.Roster.Self() {
		a.Control.Open(edited.ID) // which brings it the roster
	}
	return edited, err
}

func hasOtherFullAdmin(r *roster.Roster, self identity.ID) bool {
	return slices.ContainsFunc(r.Admins(), func(admin roster.Admin) bool { return admin.Role == roster.RoleFull && admin.ID != self })
}

// checkLasting refuses as an admin a member that could then renew or approve itself.
func checkLasting(r *roster.Roster, m roster.Member) error {
	if err := r.WhyInactive(m.ID, time.Now()); err != nil {
		return fmt.Errorf("only a member that has access can be made an admin, and %w", err)
	}
	if !m.Standing.Until.IsZero() {
		return fmt.Errorf("%s has an end date, which an admin could undo; run `tunneld members expire %[1]s never` first", m.Name)
	}
	return nil
}

// RemoveUser removes a person's machines and their guests, revokes the invites made for
// that person, and keeps them out. It returns the roster from before and after.
func (a *Authority) RemoveUser(ctx context.Context, user string, force bool) (d roster.Diff, err error) {
	err = a.enforceAtLevel2(ctx, "users remove", force, func(before *roster.Roster, key identity.Key) (r *roster.Roster, err error) {
		if err := checkLeaver(before, user, key.ID()); err != nil {
			return nil, err
		}
		if r, err = before.RemoveUser(key, user, time.Now()); err != nil {
			return nil, err
		}
		d = r.Diff(before)
		return r, nil
	})
	return d, err
}

// checkLeaver leaves the removal of admins to `admins remove`, which shows what they did.
func checkLeaver(r *roster.Roster, user string, self identity.ID) error {
	var admins []string
	for _, m := range r.MachinesOf(user) {
		if m.ID == self {
			return fmt.Errorf("nobody was removed, since this machine belongs to %s; on another full admin, run `tunneld admins remove %s` and then this command", user, m.Name)
		} else if r.Role(m.ID) != roster.RoleNone {
			admins = append(admins, "`tunneld admins remove "+m.Name+"`")
		}
	}
	if len(admins) > 0 {
		return fmt.Errorf("nobody was removed, since a machine of %s is an admin; run %s, and then this command again", user, strings.Join(admins, " and "))
	}
	return nil
}

// AllowUser lets a person join again.
func (a *Authority) AllowUser(user string) error {
	return a.Change("users allow", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if !slices.Contains(r.BarredUsers(), user) {
			return nil, fmt.Errorf("%s is not kept out; `tunneld users` lists those who are", user)
		}
		return r.AllowUser(key, user, time.Now())
	})
}

// enforceAtLevel2 is enforce, and raises the level for an edit that fails with [roster.ErrLevel].
func (a *Authority) enforceAtLevel2(ctx context.Context, command string, force bool, edit Edit) error {
	err := a.enforce(command, edit)
	if errors.Is(err, roster.ErrLevel) {
		return a.ChangeAtLevel2(ctx, command, force, edit)
	}
	return err
}
