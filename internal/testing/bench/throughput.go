//go:build linux

package main

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"tunneld/internal/testing/lab"
)

// A tunnel joins two public hosts, by whichever software.
type tunnel struct {
	lab      *lab.Lab
	from, to *lab.Host
	target   netip.Addr // of to, inside the tunnel
	mtu      int
	daemons  []*lab.Process
}

// A speed is what a tunnel achieved and cost.
type speed struct {
	one, eight, small  load
	idleRTT, loadedRTT time.Duration
	idle, peak         float64 // megabytes of the larger daemon: private, and resident
}

var speedColumns = table[speed]{
	{"1 flow Gbit/s", func(s speed) float64 { return s.one.gbits() }},
	{"CPU s/GB", func(s speed) float64 { return s.one.cpu.Seconds() / (s.one.Bytes / 1e9) }},
	{"8 flows Gbit/s", func(s speed) float64 { return s.eight.gbits() }},
	{"64 B kpkt/s", func(s speed) float64 { return s.small.Bytes / smallPacket / s.small.Seconds / 1e3 }},
	{"idle RTT ms", func(s speed) float64 { return s.idleRTT.Seconds() * 1e3 }},
	{"loaded RTT ms", func(s speed) float64 { return s.loadedRTT.Seconds() * 1e3 }},
	{"private MB", func(s speed) float64 { return s.idle }},
	{"peak MB", func(s speed) float64 { return s.peak }},
}

func throughput(t lab.T, s settings) {
	speedColumns.header()
	var mtu int
	ours, stock, relayed := make([]speed, s.rounds), make([]speed, s.rounds), make([]speed, s.rounds)
	for i := range s.rounds {
		lab.Scope(t, func(t lab.T) {
			tunnel := tunneldTunnel(t, lab.Options{}, false)
			mtu, ours[i] = tunnel.mtu, tunnel.measure(t, s.duration)
		})
		speedColumns.row(fmt.Sprintf("  %d tunneld", i+1), ours[i])
		lab.Scope(t, func(t lab.T) { stock[i] = wireGuardTunnel(t, lab.Options{}, mtu).measure(t, s.duration) })
		speedColumns.row(fmt.Sprintf("  %d wireguard-go", i+1), stock[i])
		lab.Scope(t, func(t lab.T) { relayed[i].one = tunneldTunnel(t, lab.Options{}, true).load(t, s.duration) })
	}
	speedColumns.row(fmt.Sprintf("tunneld, MTU %d", mtu), ours...)
	speedColumns.row(fmt.Sprintf("wireguard-go, MTU %d", mtu), stock...)
	speedColumns.ratios("tunneld / wireguard-go", ours, stock)
	speedColumns[:2].row("tunneld, relayed", relayed...)
	speedColumns[:2].ratios("relayed / direct", relayed, ours)
}

func tunneldTunnel(t lab.T, options lab.Options, relayed bool) tunnel {
	l := lab.New(t, options)
	session := l.Host("server", lab.Public).Boot().HostSession()
	a, b := session.Join(l.Host("a", lab.Public)), session.Join(l.Host("b", lab.Public))
	daemons := []*lab.Process{a.Daemon, b.Daemon}
	if relayed {
		l.Cut(a.Host, b.Host)
		a.AwaitPing(b.Self.IPv4)
		daemons = append(daemons, session.Host.Daemon)
	} else {
		a.AwaitDirect(b)
	}

	name := a.Status().Interface
	var device *net.Interface
	a.Must(func() (err error) {
		device, err = net.InterfaceByName(name)
		return err
	})
	return tunnel{l, a.Host, b.Host, b.Self.IPv4, device.MTU, daemons}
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
