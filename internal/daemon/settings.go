package daemon

import (
	"context"
	"errors"
	"maps"

	"tunneld/internal/api"
	"tunneld/internal/base/fwmark"
	"tunneld/internal/base/settings"
	"tunneld/internal/session/store"
)

func (d *daemon) handleSettings(l *api.Listener) {
	api.GetSettings.Handle(l, func(context.Context, api.None) (settings.Values, error) { return d.settings(), nil })
	api.ChangeSettings.Handle(l, change(d, func(ctx context.Context, asked settings.Values) (settings.Values, error) {
		changes, err := checkSettings(ctx, asked)
		if err != nil {
			return nil, err
		}
		err = d.store.UpdatePrefs(func(p *store.Prefs) {
			if p.Settings == nil {
				p.Settings = settings.Values{}
			}
			maps.Copy(p.Settings, changes)
		})
		if err != nil {
			return nil, err
		}
		mark := settings.FwMark.Of(d.settings())
		d.adopt(l, settings.Merge(d.settings(), changes))
		if settings.FwMark.Of(d.settings()) != mark {
			d.remark()
		}
		return d.settings(), nil
	}))
}

// remark starts the node again, since its sockets keep the mark that they were
// made with. An exit node's block holds throughout.
func (d *daemon) remark() {
	running := d.current().node != nil
	var err error
	if running {
		err = d.stop()
	}
	if err := errors.Join(err, d.restRoutes()); err != nil {
		d.Log.Warn("cannot put the routes in order", "err", err)
	}
	if running && !d.restore() {
		d.retry()
	}
}

// checkSettings returns the changes in the form in which they are stored.
func checkSettings(ctx context.Context, asked settings.Values) (settings.Values, error) {
	changes := settings.Values{}
	for name, value := range asked {
		option, err := settings.Find(name)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalid, "%v", err)
		}
		if option.OwnerOnly && !api.CalledByOwner(ctx) {
			return nil, api.Errorf(api.CodeDenied,
				"permission denied: only root or the daemon's own user may change the %s; run the command with sudo", name)
		}
		if changes[name], err = option.Parse(settings.Text(value)); err != nil {
			return nil, api.Errorf(api.CodeInvalid, "%s: %v", name, err)
		}
	}
	return changes, nil
}

// settings returns the values in force, which the caller must not change.
func (d *daemon) settings() settings.Values {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inForce
}

// adopt puts values in force.
func (d *daemon) adopt(l *api.Listener, values settings.Values) {
	lastOperator := settings.Operator.Of(d.settings())
	d.mu.Lock()
	d.inForce = values
	d.mu.Unlock()
	fwmark.Set(settings.FwMark.Of(values))
	if d.Level != nil {
		d.Level.Set(settings.LogLevel.Of(values))
	}
	operator, err := settings.UserID(settings.Operator.Of(values))
	if err != nil {
		d.Log.Warn("the operator has no rights", "reason", err)
	}
	l.SetOperator(operator)
	if settings.Operator.Of(values) != lastOperator {
		d.console.Shut() // the last one may have a browser in it
	}
	if n := d.current().node; n != nil {
		n.Configure(values)
	}
	d.placeConsole()
}
