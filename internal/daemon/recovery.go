package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/store"
)

func recoveryKeyFrom(seed []byte) (identity.Key, error) {
	if len(seed) != len(identity.Seed{}) {
		return identity.Key{}, api.Errorf(api.CodeInvalid, "a recovery key's seed has %d bytes", len(identity.Seed{}))
	}
	return identity.KeyFromSeed(identity.Seed(seed)), nil
}

func setRecoveryKey(ctx context.Context, n *node.Node, req api.RecoveryKeyRequest) (api.Admins, error) {
	if req.Key == (identity.ID{}) {
		return api.Admins{}, api.Errorf(api.CodeInvalid, "the request names no key")
	}
	var current *identity.Key
	if req.Replace != nil {
		key, err := recoveryKeyFrom(req.Replace)
		if err != nil {
			return api.Admins{}, err
		}
		current = &key
	}
	if err := asCaller(ctx, n).SetRecoveryKey(ctx, req.Key, current, req.Force); err != nil {
		return api.Admins{}, err
	}
	list := describeAdmins(n.Roster.Current())
	list.Notices = hostNeeded(n.Roster.Current(), n.Authority.Key)
	return list, nil
}

func (d *daemon) useRecoveryKey(ctx context.Context, req api.RecoverRequest) (api.Review, error) {
	recovery, keyErr := recoveryKeyFrom(req.Seed)
	undoSince, periodErr := periodStart(req.UndoRemovals)
	if err := errors.Join(keyErr, periodErr); err != nil {
		return api.Review{}, err
	}
	if d.superseded() != nil {
		return api.Review{}, authority.ErrSharedKey
	}
	current, err := d.catchUp(ctx)
	if err != nil {
		return api.Review{}, err
	}
	key, before, _, err := d.store.Membership()
	if err != nil {
		return api.Review{}, err
	}
	if d.removed(key.ID(), before) {
		current, err = false, d.recoverRemoved(api.CallingUser(ctx), recovery, undoSince)
	} else {
		err = asCaller(ctx, d.current().node).Recover(recovery, undoSince)
	}
	if err != nil {
		return api.Review{}, err
	}
	review := d.review(before, d.current().node.Roster.Current(), key.ID(), undoSince)
	if !current {
		review.Notices = append(review.Notices, "This machine could not fetch the latest roster first, and changes that it had not seen are void. "+
			"Check `tunneld members`: later joiners must join again, and later removals must be repeated.")
	}
	return review, nil
}

// catchUp brings a member up unless its removal stands, and reports whether a server has
// given it the roster.
func (d *daemon) catchUp(ctx context.Context) (bool, error) {
	if err := d.appeal(ctx); errors.Is(err, errRemoved) {
		return false, ctx.Err()
	} else if err != nil {
		return false, err
	}
	if err := d.ensureUp(); err != nil {
		return false, err
	}
	n := d.current().node
	waiting, cancel := context.WithTimeout(ctx, servers.ReachTimeout)
	defer cancel()
	return !n.Roster.Current().Serverless() && n.Transport.Servers.Ready(waiting) == nil, ctx.Err()
}

// recoverRemoved signs the recovery in the store, since a removed member can run no node.
func (d *daemon) recoverRemoved(user string, recovery identity.Key, undoSince time.Time) error {
	if err := d.stop(); err != nil {
		return err
	}
	key, r, _, err := d.store.Membership()
	if err != nil {
		return err
	}
	if r, err = r.As(user).Recover(key, recovery, undoSince, time.Now()); err != nil {
		return err
	}
	if err := d.store.SaveRoster(r.As("")); err != nil {
		return err
	}
	if err := d.store.UpdatePrefs(func(p *store.Prefs) { p.Removed = identity.ID{} }); err != nil {
		return err
	}
	if err := d.ensureUp(); err != nil {
		return fmt.Errorf("the recovery is signed, but no member hears of it until `tunneld up` works: %w", err)
	}
	return nil
}
