package daemon

import (
	"context"
	"fmt"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

func (d *daemon) handleAdmins(l *api.Listener) {
	api.ListAdmins.Handle(l, d.listAdmins)
	api.AddAdmin.Handle(l, change(d, withNode(d, addAdmin)))
	api.RemoveAdmin.Handle(l, change(d, withNode(d, d.removeAdmin)))
	api.SetSilence.Handle(l, change(d, withNode(d, setSilence)))
	api.GetLevel.Handle(l, d.level)
	api.RaiseLevel.Handle(l, change(d, withNode(d, d.raiseLevel)))
	api.SetRecoveryKey.Handle(l, change(d, withNode(d, setRecoveryKey)))
	api.UseRecoveryKey.Handle(l, change(d, d.useRecoveryKey))
}

func (d *daemon) listAdmins(context.Context, api.None) (api.Admins, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.Admins{}, err
	}
	return describeAdmins(r), nil
}

func describeAdmins(r *roster.Roster) api.Admins {
	list := api.Admins{Session: r.Session(), Admins: []api.Admin{}, Silence: r.Silence().After, Strict: r.Silence().Strict}
	list.RecoveryKey, _ = r.RecoveryKey()
	for _, admin := range r.Admins() {
		role := api.AdminFull
		if admin.Role == roster.RoleAdmit {
			role = api.AdminAdmit
		}
		list.Admins = append(list.Admins, api.Admin{Member: describeKey(r, admin.ID), Role: role, Since: admin.Since, Signed: admin.Heard})
	}
	return list
}

// describeKey describes a member of r, or as much as is left of a removed one.
func describeKey(r *roster.Roster, id identity.ID) api.Member {
	m, ok := r.Member(id)
	if !ok {
		removal, _ := r.Removal(id)
		m = roster.Member{ID: id, Name: removal.Name}
	}
	return status.Member(r, m)
}

func addAdmin(ctx context.Context, n *node.Node, req api.AddAdminRequest) (api.Admins, error) {
	role, known := map[api.AdminRole]roster.Role{"": roster.RoleFull, api.AdminFull: roster.RoleFull, api.AdminAdmit: roster.RoleAdmit}[req.Role]
	if !known {
		return api.Admins{}, api.Errorf(api.CodeInvalid, "an admin's role is full or admit, not %.40q", req.Role)
	}
	if err := asCaller(ctx, n).AddAdmin(ctx, req.Member, role, req.Force); err != nil {
		return api.Admins{}, err
	}
	r := n.Roster.Current()
	list := describeAdmins(r)
	if _, ok := r.RecoveryKey(); !ok {
		list.Notices = append(list.Notices, "There is no recovery key, so nothing can take the session back from a thief of the host's key. "+makeRecoveryKey(r))
	}
	list.Notices = append(list.Notices, hostNeeded(r, n.Authority.Key)...)
	return list, nil
}

func makeRecoveryKey(r *roster.Roster) string {
	return fmt.Sprintf("Run `sudo tunneld recovery-key create FILE` on %s, and keep the file elsewhere.", r.Host().Name)
}

// hostNeeded warns of a session in which no other admin can stand in for the host.
func hostNeeded(r *roster.Roster, self identity.Key) []string {
	if !authority.NeedsHost(r, self) {
		return nil
	}
	return []string{fmt.Sprintf("Members meet only through %s, so no other admin can work while it is off. "+
		"Run `tunneld rendezvous` on another machine, and give its locator to `sudo tunneld servers add`.", describeKey(r, r.Host().ID).Name)}
}

func (d *daemon) removeAdmin(ctx context.Context, n *node.Node, req api.RemoveAdminRequest) (api.Review, error) {
	undoSince, err := periodStart(req.UndoRemovals)
	if err != nil {
		return api.Review{}, err
	}
	before := n.Roster.Current()
	if err := asCaller(ctx, n).RemoveAdmin(req.Member, undoSince); err != nil {
		return api.Review{}, err
	}
	return d.review(before, n.Roster.Current(), n.Roster.Self(), undoSince), nil
}

// periodStart returns when a period that ends now began, and zero for none.
func periodStart(period time.Duration) (start time.Time, err error) {
	if period < 0 {
		err = api.Errorf(api.CodeInvalid, "the period of removals to undo cannot be negative")
	} else if period > 0 {
		start = time.Now().Add(-period).Truncate(time.Second) // as the roster's times are
	}
	return start, err
}

func setSilence(ctx context.Context, n *node.Node, req api.SilenceRequest) (api.Admins, error) {
	err := asCaller(ctx, n).SetSilence(ctx, roster.Silence{After: req.After, Strict: req.Strict}, req.Force)
	return describeAdmins(n.Roster.Current()), err
}

func (d *daemon) level(ctx context.Context, _ api.None) (api.Level, error) {
	key, r, err := d.membership()
	if err != nil {
		return api.Level{}, err
	}
	old := authority.TooOld{Members: authority.OldMembers(r, key.ID())}
	if n := d.current().node; n != nil {
		old = n.Authority.TooOld(ctx)
	}
	return api.Level{Level: int(r.Level()), Highest: int(roster.MaxLevel), OldMembers: old.Members, OldServers: old.Servers}, nil
}

func (d *daemon) raiseLevel(ctx context.Context, n *node.Node, req api.LevelRequest) (_ api.Level, err error) {
	switch now := int(n.Roster.Current().Level()); {
	case req.Level < int(roster.Level1) || req.Level > int(roster.MaxLevel):
		err = api.Errorf(api.CodeInvalid, "this version of tunneld knows levels 1 to %d", roster.MaxLevel)
	case req.Level < now:
		err = fmt.Errorf("the session is at level %d, and never moves back", now)
	case req.Level > now:
		err = asCaller(ctx, n).Raise(ctx, req.Force)
	}
	if err != nil {
		return api.Level{}, err
	}
	return d.level(ctx, api.None{})
}
