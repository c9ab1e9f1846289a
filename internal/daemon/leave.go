package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

var errRemoved = errors.New("this machine was removed from the session; ask its host or another admin for a new invite, and run `tunneld up INVITE`")

// removed reports whether the roster, or the host itself, has said that self is out.
func (d *daemon) removed(self identity.ID, r *roster.Roster) bool {
	prefs, _ := d.store.Prefs() // the roster still answers
	return !r.Has(self) || prefs.Removed == self
}

func removedStatus(self identity.ID, r *roster.Roster) api.Status {
	removal, known := r.Removal(self)
	if !known {
		was, _ := r.Member(self)
		removal.Name = was.Name
	}
	why := ""
	if removal.Reason != roster.ReasonRemoved {
		why = " (it " + removal.Reason.String() + ")"
	}
	status := api.Status{
		State: api.StateRemoved, Session: r.Session(), Self: api.Member{Name: removal.Name, ID: self},
		Notices: []string{fmt.Sprintf("This machine was removed from the session%s. To join again, get a new invite from %s and run `sudo tunneld up INVITE`.",
			why, r.AdminNames(roster.RoleFull))},
	}
	if r.Level() > roster.Level1 {
		status.Notices = append(status.Notices, "If an admin undoes the removal, `sudo tunneld up` brings it back as it was.")
	}
	return status
}

// supervise stops a node that the roster has outdated or that has lost its
// interface, and starts its successor if the machine is still a member.
func (d *daemon) supervise(n *node.Node) {
	select {
	case <-n.Standing.Outdated():
	case <-n.Broken():
		d.Log.Warn("the interface is gone, and will be made again", "interface", d.Interface)
	case <-n.Done():
		return
	}
	select {
	case d.turn <- struct{}{}:
		defer d.endTurn()
	case <-n.Done():
		return
	}
	if d.current().node == n {
		d.restart()
	}
}

// restart needs the turn.
func (d *daemon) restart() {
	if err := d.stop(); err != nil {
		d.Log.Warn("the last node left something behind", "reason", err)
	}
	if !d.restore() {
		d.retry()
	} else if d.current().node == nil {
		d.Log.Warn("down", "reason", cmp.Or(d.superseded(), errRemoved))
	}
}

func (d *daemon) leave(ctx context.Context, req api.LeaveRequest) (left api.Departure, err error) {
	key, r, member, err := d.store.Membership()
	if err != nil {
		return left, err
	}
	if member {
		left.Session = r.Session()
		if left.HostTold, left.Notices, err = d.takeLeave(ctx, req, key, r); err != nil {
			return left, err
		}
		if err := d.retireInvite(context.WithoutCancel(ctx), key.ID(), r); err != nil {
			return left, err
		}
	}
	if ctx.Err() != nil && !left.HostTold {
		return left, ctx.Err()
	}
	if err := errors.Join(d.stop(), d.forget()); err != nil {
		return left, err
	}
	d.Log.Info("left the session")
	return left, nil
}

func (d *daemon) cloned() (cloned bool) {
	if n := d.current().node; n != nil {
		cloned, _ = n.Transport.Servers.Cloned()
	}
	return cloned
}

// takeLeave tells the admins, unless leaving would harm the session and is not forced.
func (d *daemon) takeLeave(ctx context.Context, req api.LeaveRequest, key identity.Key, r *roster.Roster) (told bool, notices []string, err error) {
	self := key.ID()
	if d.removed(self, r) {
		return true, nil, nil
	}
	if r.Role(self) != roster.RoleFull {
		if self == r.Host().ID && authority.NeedsHost(r, key) && !req.Force {
			return false, nil, errMeetingPlace
		}
		told, notices = d.tellAdmins(ctx, req, self, r)
		return told, notices, nil
	}
	if d.superseded() != nil || req.Local && d.cloned() {
		return false, []string{"Another machine has this one's key, and goes on in its place."}, nil
	}
	if r.Len() == 1 {
		return false, nil, nil
	}
	if req.Force { // telling the others would revoke the key, and with it the backup
		if r.Level() > roster.Level1 {
			notices = []string{fmt.Sprintf("%s is still listed as an admin, so that a backup can take its place. "+
				"If none will, run `tunneld members remove %[1]s` on another admin, or use the recovery key.", describeKey(r, self).Name)}
		}
		return false, notices, nil
	}
	if err := indispensable(r, key); err != nil {
		return false, nil, err
	}
	if told, _ = d.tellAdmins(ctx, req, self, r); !told {
		return false, nil, fmt.Errorf("no other full admin has taken over, so this one has not left; try again while %s is on, "+
			"or run `tunneld leave --force`, which loses any change that only this machine has", describeKey(r, authority.Heirs(r, self)[0]).Name)
	}
	return true, []string{"The invites that it made are revoked."}, nil
}

const orMove = "To move it instead, save it with `tunneld backup FILE`, then run `tunneld leave --force`"

var errMeetingPlace = errors.New("the members meet only through this machine; add an outside rendezvous with `tunneld servers add LOCATOR` first, " +
	"or cut them off with `tunneld leave --force`")

// indispensable says why a full admin must stay, if it must.
func indispensable(r *roster.Roster, key identity.Key) error {
	_, recoverable := r.RecoveryKey()
	switch founder, alone := key.ID() == r.Host().ID, len(authority.Heirs(r, key.ID())) == 0; {
	case r.Level() == roster.Level1:
		return errors.New("this machine hosts a session that has other members, and without its key nobody can be invited or removed again; " +
			"save it with `tunneld backup FILE`, then run `tunneld leave --force`")
	case alone:
		return errors.New("this machine is the session's last full admin, and without one nobody can be invited or removed; " +
			"name another with `tunneld admins add NAME` first. " + orMove)
	case founder && !recoverable:
		return errors.New("this machine founded the session, and its key cannot be retired until there is a recovery key; " +
			"run `tunneld recovery-key create FILE` first. " + orMove)
	case founder && authority.NeedsHost(r, key):
		return errMeetingPlace
	}
	return nil
}

// tellAdmins brings a machine that is down up for as long as that takes.
func (d *daemon) tellAdmins(ctx context.Context, req api.LeaveRequest, self identity.ID, r *roster.Roster) (told bool, notices []string) {
	me, _ := r.Member(self)
	whom, where := "The host", r.Host().Name
	if r.Level() > roster.Level1 {
		whom, where = "An admin", "a full admin"
	}
	stillListed := fmt.Sprintf("%s is still listed. To remove it, run `tunneld members remove %[1]s` on %s.", me.Name, where)
	n := d.current().node
	if req.Local || d.cloned() {
		return false, []string{whom + " was not told, so that another machine with this key stays a member.", stillListed}
	}
	if n == nil {
		var err error
		if n, err = d.resume(); err != nil {
			return false, []string{fmt.Sprintf("%s could not be told: %v.", whom, err), stillListed}
		}
		defer n.Close()
	}
	if r.Role(self) != roster.RoleNone && !n.Authority.HandOver(ctx) || !n.Standing.Leave(ctx) {
		return false, []string{whom + " could not be reached, and was not told.", stillListed}
	}
	return true, nil
}
