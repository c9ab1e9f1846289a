package daemon

import (
	"context"
	"errors"

	"tunneld/internal/api"
)

func (d *daemon) down(ctx context.Context, _ api.None) (api.Status, error) {
	if err := d.remember(false); err != nil {
		return api.Status{}, err
	}
	if err := errors.Join(d.stop(), d.restRoutes()); err != nil {
		return api.Status{}, err
	}
	d.Log.Info("down")
	return d.status(ctx, api.None{})
}
