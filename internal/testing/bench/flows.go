//go:build linux

package main

import (
	"fmt"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// flowLog turns the log on and off at both ends of one tunnel. Rounds take turns at
// which comes first.
func flowLog(t lab.T, s settings) {
	columns := speedColumns[:4]
	columns.header()
	u := tunneldTunnel(t, setup{})
	speeds := map[bool][]speed{}
	for i := range s.rounds {
		for _, on := range []bool{i%2 == 0, i%2 != 0} {
			for _, h := range []*lab.Host{u.from, u.to} {
				h.Tunneld("set", fmt.Sprint("--flow-log=", on)).Must()
			}
			speeds[on] = append(speeds[on], speed{
				one:   u.load(t, s.duration),
				eight: u.load(t, s.duration, "--parallel", "8"),
				small: u.load(t, s.duration, "--udp", "--bitrate", "0", "--length", fmt.Sprint(smallPacket)),
			})
			columns.row(fmt.Sprintf("  %d --flow-log=%t", i+1, on), speeds[on][i])
		}
	}
	if len(lab.JSON[api.Flows](u.to, "flows").Flows) == 0 {
		t.Fatalf("no flow was recorded")
	}
	columns.row("log off", speeds[false]...)
	columns.row("log on", speeds[true]...)
	columns.ratios("on / off", speeds[true], speeds[false])
}
