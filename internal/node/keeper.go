package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"tunneld/internal/api"
	"tunneld/tun"
)

// A keptDevice can undo what others do to it, as [tun.Interface] does.
type keptDevice interface {
	Keep(ctx context.Context, checked func(mended bool, err error)) error
}

// A keeper has the interface repaired, with the routes and names that hang on it.
type keeper struct {
	*core
	routing *routing
	names   *names // may be nil
	lost    bell
	trouble atomic.Pointer[error]
}

// Broken yields once the interface is gone, which only a new node can repair.
func (n *Node) Broken() <-chan struct{} { return n.keeper.lost }

func (n *Node) startKeeper(t *tunnel) {
	k := &keeper{core: n.core, routing: n.routing, names: n.names, lost: newBell()}
	n.keeper = k
	n.reporters = append(n.reporters, k.report)
	n.tasks.start(func(ctx context.Context) {
		select {
		case <-t.packets.Done():
			k.lost.ring()
		case <-ctx.Done():
		}
	})
	if device, ok := t.device.(keptDevice); ok {
		n.tasks.start(func(ctx context.Context) { k.keep(ctx, device) })
	}
}

func (k *keeper) keep(ctx context.Context, device keptDevice) {
	if err := device.Keep(ctx, k.checked); errors.Is(err, tun.ErrGone) {
		k.lost.ring()
	} else if err != nil {
		k.Log.Warn("the interface will not be repaired if another program changes it", "reason", err)
	}
}

func (k *keeper) checked(mended bool, err error) {
	if last := k.trouble.Swap(&err); err != nil && (last == nil || *last == nil) {
		k.Log.Warn("cannot repair the interface", "err", err)
	}
	k.routing.reapply()
	if !mended {
		return
	}
	k.Log.Info("repaired the interface, which something else had changed")
	if k.names != nil {
		k.names.stale.ring()
	}
}

func (k *keeper) report(_ context.Context, status *api.Status) {
	if err := k.trouble.Load(); err != nil && *err != nil {
		status.Notices = append(status.Notices, fmt.Sprintf(
			"Something changed the interface, and it cannot be repaired: %v. Run `tunneld down` and `tunneld up` to make a new one.", *err))
	}
}

// reapply puts back whatever of the plan the kernel has lost.
func (rt *routing) reapply() {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !rt.plan.idle() {
		rt.applyLocked()
	}
}
