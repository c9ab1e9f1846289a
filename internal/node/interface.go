package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/mux"
	"tunneld/tun"
)

// A keptDevice can undo what others do to it, as [tun.Interface] does.
type keptDevice interface {
	Keep(ctx context.Context, checked func(mended bool, err error)) error
}

// repairs holds why the interface could not be repaired, if it could not.
type repairs struct{ trouble atomic.Pointer[error] }

// keepInterface has the interface repaired, with the routes and names that hang on it.
func (n *Node) keepInterface(device wgtun.Device, tunnel *mux.Tunnel) *repairs {
	r, log := new(repairs), n.cfg.Log
	n.tasks.Go(func(ctx context.Context) {
		if task.Wait(ctx, tunnel.Done()) {
			n.broken.Notify()
		}
	})
	checked := func(mended bool, err error) {
		if last := r.trouble.Swap(&err); err != nil && (last == nil || *last == nil) {
			log.Warn("cannot repair the interface", "err", err)
		}
		n.Routing.Reapply()
		if mended {
			log.Info("repaired the interface, which something else had changed")
			n.Names.Reapply()
		}
	}
	if device, ok := device.(keptDevice); ok {
		n.tasks.Go(func(ctx context.Context) {
			if err := device.Keep(ctx, checked); errors.Is(err, tun.ErrGone) {
				n.broken.Notify()
			} else if err != nil {
				log.Warn("the interface will not be repaired if another program changes it", "reason", err)
			}
		})
	}
	return r
}

func (r *repairs) Report(_ context.Context, report *api.Status) {
	if err := r.trouble.Load(); err != nil && *err != nil {
		report.Notices = append(report.Notices, fmt.Sprintf(
			"Something changed the interface, and it cannot be repaired: %v. Run `tunneld down` and `tunneld up` to make a new one.", *err))
	}
}
