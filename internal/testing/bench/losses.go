//go:build linux

package main

import (
	"fmt"
	"time"

	"tunneld/internal/testing/lab"
)

// maxLossRounds keeps the section's 24 cases to about ten minutes.
const maxLossRounds = 3

var badLinks = []struct {
	name string
	lab.Impairment
}{
	{"0.1% lost", lab.Impairment{Loss: 0.001}},
	{"1% lost", lab.Impairment{Loss: 0.01}},
	{"100M 30kB", lab.Impairment{Mbits: 100, Queue: 30_000}},
	{"500M 60kB", lab.Impairment{Mbits: 500, Queue: 60_000}},
}

// A duel is the same load through tunneld and through wireguard-go.
type duel struct{ ours, stock load }

var duelColumns = table[duel]{
	{"tunneld Mbit/s", func(d duel) float64 { return 1e3 * d.ours.gbits() }},
	{"wireguard-go", func(d duel) float64 { return 1e3 * d.stock.gbits() }},
	{"ratio", func(d duel) float64 { return d.ours.gbits() / d.stock.gbits() }},
	{"resent per MB", func(d duel) float64 { return d.ours.resentPerMB() }},
	{"wireguard-go", func(d duel) float64 { return d.stock.resentPerMB() }},
	{"ratio", func(d duel) float64 { return d.ours.resentPerMB() / d.stock.resentPerMB() }},
}

// losses has a row for each delay, each of TCP's two usual ways to meet
// congestion, and each bad link.
func losses(t lab.T, s settings) {
	duelColumns.header()
	for _, rtt := range []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond} {
		for _, control := range []string{"cubic", "bbr"} {
			for _, link := range badLinks {
				label := fmt.Sprintf("%s %dms %s", control, rtt.Milliseconds(), link.name)
				if s.match.MatchString(label) {
					lab.Scope(t, func(t lab.T) { duelColumns.row(label, duels(t, s, rtt, link.Impairment, control)...) })
				}
			}
		}
	}
}

func duels(t lab.T, s settings, rtt time.Duration, link lab.Impairment, control string) []duel {
	ours := tunneldTunnel(t, setup{rtt: rtt})
	stock := wireGuardTunnel(t, setup{rtt: rtt}, ours.mtu)
	for _, u := range []tunnel{ours, stock} {
		u.lab.Impair(u.from, u.to, link)
	}
	rounds := make([]duel, min(s.rounds, maxLossRounds))
	for i := range rounds {
		rounds[i].ours = ours.load(t, s.duration, "--congestion", control)
		rounds[i].stock = stock.load(t, s.duration, "--congestion", control)
	}
	return rounds
}
