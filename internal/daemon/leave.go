package daemon

import (
	"context"
	"errors"
	"fmt"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/roster"
)

var errRemoved = errors.New("this machine was removed from the session; ask its host for a new invite, and run `tunneld up INVITE`")

// removed reports whether the roster, or the host itself, has said that self is out.
func (d *daemon) removed(self identity.ID, r *roster.Roster) bool {
	prefs, _ := d.store.Prefs() // the roster still answers
	return r.Removed(self) || prefs.Removed == self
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
	return api.Status{
		State: api.StateRemoved, Session: r.Session(), Self: api.Member{Name: removal.Name, ID: self},
		Notices: []string{fmt.Sprintf("This machine was removed from the session%s. To join again, get a new invite from %s and run `sudo tunneld up INVITE`.",
			why, r.Host().Name)},
	}
}

// supervise stops a node that the roster has outdated or that has lost its
// interface, and starts its successor if the machine is still a member.
func (d *daemon) supervise(n *node.Node) {
	select {
	case <-n.Outdated():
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
	if d.current().node != n {
		return
	}
	if err := d.stop(); err != nil {
		d.Log.Warn("the last node left something behind", "reason", err)
	}
	if !d.restore() {
		d.retry()
	} else if d.current().node == nil {
		d.Log.Warn("down", "reason", errRemoved)
	}
}

func (d *daemon) leave(ctx context.Context, req api.LeaveRequest) (left api.Departure, err error) {
	key, r, member, err := d.store.Membership()
	if err != nil {
		return left, err
	}
	if member {
		left.Session = r.Session()
		switch self := key.ID(); {
		case self != r.Host().ID:
			left.HostTold, left.Notices = d.tellHost(ctx, req, self, r)
		case r.Len() > 1 && !req.Force:
			return left, errors.New("this machine hosts a session that has other members, and without its key nobody can be invited or removed again; " +
				"save it with `tunneld backup FILE`, then run `tunneld leave --force`")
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

// tellHost brings a machine that is down up for as long as that takes.
func (d *daemon) tellHost(ctx context.Context, req api.LeaveRequest, self identity.ID, r *roster.Roster) (told bool, notices []string) {
	if d.removed(self, r) {
		return true, nil
	}
	me, _ := r.Member(self)
	stillListed := fmt.Sprintf("%s is still listed. To remove it, run `tunneld members remove %[1]s` on %s.", me.Name, r.Host().Name)
	n := d.current().node
	if req.Local || n != nil && n.Cloned() {
		return false, []string{"The host was not told, so that another machine with this key stays a member.", stillListed}
	}
	if n == nil {
		var err error
		if n, err = d.resume(); err != nil {
			return false, []string{fmt.Sprintf("The host could not be told: %v.", err), stillListed}
		}
		defer n.Close()
	}
	if !n.Leave(ctx) {
		return false, []string{"The host could not be reached, and was not told.", stillListed}
	}
	return true, nil
}
