package daemon

import "tunneld/internal/metrics"

func (d *daemon) measure(page metrics.Page) {
	var gauges metrics.Gauges
	if n := d.current().node; n != nil {
		gauges = n.Gauges()
	}
	page.Daemon(&d.meter, gauges)
}
