package daemon

import (
	"context"

	"tunneld/internal/feature/metrics"
	"tunneld/internal/feature/status"
)

func (d *daemon) measure(page metrics.Page) {
	var gauges status.Gauges
	if n := d.current().node; n != nil {
		gauges = n.Gauges()
		gauges.Ready = d.isReady(context.Background())
	}
	page.Daemon(&d.meter, gauges)
}
