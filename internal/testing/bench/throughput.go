//go:build linux

package main

import (
	"fmt"
	"time"

	"tunneld/internal/testing/lab"
)

// A speed is what a tunnel achieved and cost.
type speed struct {
	one, eight, small  load
	idleRTT, loadedRTT time.Duration
	idle, peak         float64 // megabytes of the larger daemon: private, and resident
}

var speedColumns = table[speed]{
	{"1 flow Gbit/s", func(s speed) float64 { return s.one.gbits() }},
	{"CPU s/GB", func(s speed) float64 { return s.one.cpuPerGB() }},
	{"8 flows Gbit/s", func(s speed) float64 { return s.eight.gbits() }},
	{"64 B kpkt/s", func(s speed) float64 { return s.small.Bytes / smallPacket / s.small.Seconds / 1e3 }},
	{"idle RTT ms", func(s speed) float64 { return s.idleRTT.Seconds() * 1e3 }},
	{"loaded RTT ms", func(s speed) float64 { return s.loadedRTT.Seconds() * 1e3 }},
	{"private MB", func(s speed) float64 { return s.idle }},
	{"peak MB", func(s speed) float64 { return s.peak }},
}

// variants are the rows of the throughput section. The first is the headline.
var variants = []struct {
	name string
	setup
}{
	{"wire", setup{wire: true}},
	{"veth", setup{}},
	{"chacha", setup{wire: true, noAES: true}},
}

func throughput(t lab.T, s settings) {
	speedColumns.header()
	for _, v := range variants {
		if s.match.MatchString(v.name) {
			besideWireGuard(t, s, v.name, v.setup)
		}
	}
	if s.match.MatchString("relayed") {
		besideDirect(t, s)
	}
}

func besideWireGuard(t lab.T, s settings, name string, on setup) {
	var mtu int
	ours, stock := make([]speed, s.rounds), make([]speed, s.rounds)
	for i := range s.rounds {
		lab.Scope(t, func(t lab.T) {
			tunnel := tunneldTunnel(t, on)
			mtu, ours[i] = tunnel.mtu, tunnel.measure(t, s.duration)
		})
		speedColumns.row(fmt.Sprintf("  %d tunneld", i+1), ours[i])
		lab.Scope(t, func(t lab.T) { stock[i] = wireGuardTunnel(t, on, mtu).measure(t, s.duration) })
		speedColumns.row(fmt.Sprintf("  %d wireguard-go", i+1), stock[i])
	}
	speedColumns.row(name+": tunneld", ours...)
	speedColumns.row(name+": wireguard-go", stock...)
	speedColumns.ratios(fmt.Sprintf("%s: ratio, MTU %d", name, mtu), ours, stock)
	fmt.Println()
}

func besideDirect(t lab.T, s settings) {
	direct, relayed, byMember := make([]speed, s.rounds), make([]speed, s.rounds), make([]speed, s.rounds)
	for i := range s.rounds {
		lab.Scope(t, func(t lab.T) { direct[i].one = tunneldTunnel(t, setup{}).load(t, s.duration) })
		lab.Scope(t, func(t lab.T) { relayed[i].one = tunneldTunnel(t, setup{relayed: true}).load(t, s.duration) })
		lab.Scope(t, func(t lab.T) {
			byMember[i].one = tunneldTunnel(t, setup{relayed: true, byMember: true}).load(t, s.duration)
		})
	}
	speedColumns[:2].row("relayed", relayed...)
	speedColumns[:2].ratios("relayed / direct", relayed, direct)
	speedColumns[:2].row("by a member", byMember...)
	speedColumns[:2].ratios("by a member / direct", byMember, direct)
}

func (u tunnel) measure(t lab.T, duration time.Duration) (s speed) {
	time.Sleep(settleSpan)
	s.idle = u.megabytes(func(usage lab.Usage) int { return usage.Private })
	s.idleRTT = u.rtt(t, time.Second)
	s.one = u.load(t, duration)
	s.eight = u.load(t, duration, "--parallel", "8")
	s.loadedRTT = u.loadedRTT(t, duration/2)
	s.small = u.load(t, duration, "--udp", "--bitrate", "0", "--length", fmt.Sprint(smallPacket))
	s.peak = u.megabytes(func(usage lab.Usage) int { return usage.Peak })
	return s
}

func (u tunnel) megabytes(figure func(lab.Usage) int) (most float64) {
	for _, daemon := range u.daemons {
		most = max(most, float64(figure(daemon.Usage()))/(1<<20))
	}
	return most
}
