//go:build linux

package main

import (
	"fmt"
	"time"

	"tunneld/internal/testing/lab"
)

var badLinks = []struct {
	name string
	lab.Impairment
}{
	{"0.1% lost", lab.Impairment{Loss: 0.001}},
	{"1% lost", lab.Impairment{Loss: 0.01}},
	{"100M, 30 kB", lab.Impairment{Mbits: 100, Queue: 30_000}},
	{"500M, 60 kB", lab.Impairment{Mbits: 500, Queue: 60_000}},
}

// losses has a column for each bad link, and rows for each delay and each of
// TCP's two usual ways to meet congestion.
func losses(t lab.T, s settings) {
	var columns table[[]load]
	for i, link := range badLinks {
		columns = append(columns, column[[]load]{link.name, func(loads []load) float64 { return 1e3 * loads[i].gbits() }})
	}
	columns.header()
	for _, rtt := range []time.Duration{0, 10 * time.Millisecond} {
		for _, control := range []string{"cubic", "bbr"} {
			ours, stock := make([][]load, s.rounds), make([][]load, s.rounds)
			for i := range s.rounds {
				lab.Scope(t, func(t lab.T) {
					options := lab.Options{RTT: rtt}
					tunneld := tunneldTunnel(t, options, false)
					wireGuard := wireGuardTunnel(t, options, tunneld.mtu)
					for _, link := range badLinks {
						ours[i] = append(ours[i], tunneld.loadOver(t, link.Impairment, control, s.duration))
						stock[i] = append(stock[i], wireGuard.loadOver(t, link.Impairment, control, s.duration))
					}
				})
			}
			columns.row(fmt.Sprintf("%s, %v: tunneld", control, rtt), ours...)
			columns.row("  wireguard-go", stock...)
		}
	}
}

func (u tunnel) loadOver(t lab.T, link lab.Impairment, control string, duration time.Duration) load {
	u.lab.Impair(u.from, u.to, link)
	return u.load(t, duration, "--congestion", control)
}
