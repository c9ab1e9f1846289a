package daemon

import (
	"tunneld/internal/feature/metrics"
	"tunneld/internal/feature/status"
)

func (d *daemon) measure(page metrics.Page) {
	var gauges status.Gauges
	if n := d.current().node; n != nil {
		gauges = n.Gauges()
	}
	page.Daemon(&d.meter, gauges)
}
