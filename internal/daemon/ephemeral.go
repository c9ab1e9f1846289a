package daemon

import (
	"context"
	"errors"

	"tunneld/internal/api"
	"tunneld/internal/session/store"
)

var errEphemeralHost = errors.New("an --ephemeral daemon forgets its key when it stops, so it cannot host; start one without that flag")

// leaveIfEphemeral has the last turn. A member that cannot tell an admin keeps its place,
// unless it was promised that nothing would be kept.
func (d *daemon) leaveIfEphemeral(ctx context.Context) error {
	key, r, member, err := d.store.Membership()
	if !member {
		return err
	}
	me, _ := r.Member(key.ID())
	restarting := d.Restarting != nil && d.Restarting()
	if !d.Ephemeral && (!me.Ephemeral || restarting || d.current().node == nil || d.removed(key.ID(), r)) {
		return nil
	}
	told, notices, err := d.takeLeave(ctx, api.LeaveRequest{}, key, r)
	if told {
		d.Log.Info("left the session, being ephemeral")
	} else {
		d.Log.Warn("cannot leave the session", "reason", notices, "err", err)
	}
	if !told && !d.Ephemeral {
		return nil
	}
	return errors.Join(d.stop(), d.forget(), d.store.UpdatePrefs(func(p *store.Prefs) { p.SetUp = store.SetUp{} }))
}
