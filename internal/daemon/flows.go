package daemon

import (
	"context"
	"path/filepath"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/feature/flows"
)

func (d *daemon) flowDir() string { return filepath.Join(d.StateDir, "flows") }

// flows needs no node, so the log can be read while the tunnel is down.
func (d *daemon) flows(ctx context.Context, req api.FlowsRequest) (api.Flows, error) {
	list, err := flows.List(ctx, d.flowDir(), req)
	list.Recording = settings.FlowLog.Of(d.settings())
	return list, err
}
