//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"tunneld/internal/lab"
)

// A tunnel joins two public hosts, by whichever software.
type tunnel struct {
	from, to *lab.Host
	target   netip.Addr // of to, inside the tunnel
	mtu      int
	daemons  [2]*lab.Process
}

// A load is what a stream through a tunnel achieved and cost.
type load struct {
	gigabytes, seconds float64
	cpu                time.Duration // of both daemons
	idle, peak         float64       // resident megabytes of the receiver's daemon
}

func throughput(t lab.T, s settings) {
	results := table[load]{
		{"Gbit/s", func(l load) float64 { return 8 * l.gigabytes / l.seconds }},
		{"CPU s/GB", func(l load) float64 { return l.cpu.Seconds() / l.gigabytes }},
		{"idle MB", func(l load) float64 { return l.idle }},
		{"peak MB", func(l load) float64 { return l.peak }},
	}
	results.header()
	var mtu int
	ours, stock := make([]load, s.rounds), make([]load, s.rounds)
	for i := range s.rounds {
		lab.Scope(t, func(t lab.T) {
			tunnel := tunneldTunnel(t)
			mtu, ours[i] = tunnel.mtu, tunnel.stream(t, s.duration)
		})
		results.row(fmt.Sprintf("  %d tunneld", i+1), ours[i])
		lab.Scope(t, func(t lab.T) { stock[i] = wireGuardTunnel(t, mtu).stream(t, s.duration) })
		results.row(fmt.Sprintf("  %d wireguard-go", i+1), stock[i])
	}
	results.row(fmt.Sprintf("tunneld, MTU %d", mtu), ours...)
	results.row(fmt.Sprintf("wireguard-go, MTU %d", mtu), stock...)
	results.ratios("tunneld / wireguard-go", ours, stock)
}

func tunneldTunnel(t lab.T) tunnel {
	l := lab.New(t, lab.Options{})
	session := l.Host("server", lab.Public).Boot().HostSession()
	a, b := session.Join(l.Host("a", lab.Public)), session.Join(l.Host("b", lab.Public))
	a.AwaitDirect(b)

	name := a.Status().Interface
	var device *net.Interface
	a.Must(func() (err error) {
		device, err = net.InterfaceByName(name)
		return err
	})
	return tunnel{a.Host, b.Host, b.Self.IPv4, device.MTU, [2]*lab.Process{a.Daemon, b.Daemon}}
}

func (u tunnel) stream(t lab.T, duration time.Duration) load {
	server := u.to.Command("iperf3", "--server", "--one-off", "--forceflush").Start()
	server.Await("iperf3 to listen", func() bool { return strings.Contains(server.Log(), "listening") })
	cpu := func() time.Duration { return u.daemons[0].Usage().CPU + u.daemons[1].Usage().CPU }

	idle, before := u.daemons[1].Usage().Resident, cpu()
	printed := u.from.Run("iperf3", "--json", "--client", u.target.String(), "--time", strconv.Itoa(int(duration.Seconds())))
	spent, peak := cpu()-before, u.daemons[1].Usage().Peak

	var report struct {
		End struct {
			Received struct{ Bytes, Seconds float64 } `json:"sum_received"`
		}
	}
	if err := json.Unmarshal([]byte(printed), &report); err != nil || report.End.Received.Bytes == 0 {
		t.Fatalf("iperf3 reported no traffic:\n%s", printed)
	}
	return load{report.End.Received.Bytes / 1e9, report.End.Received.Seconds, spent, float64(idle) / (1 << 20), float64(peak) / (1 << 20)}
}
